# Sourced by scripts that need a cluster of their own. It is stopped and deleted when they exit.

# start_cluster DUNLIN [OPTIONS OF DEV...]: puts `dunlin` on the PATH, and sets $work to a scratch folder
start_cluster() {
    PATH=$(dirname "$1"):$PATH
    shift
    work=$(mktemp -d)
    unset DUNLIN_CONFIG DUNLIN_NATS_URL DUNLIN_USER DUNLIN_PASSWORD
    export DUNLIN_HOME=$work/home

    mkfifo "$work/ready"
    dunlin dev --json "$@" >"$work/ready" 2>"$work/dev.log" &
    cluster=$!
    trap 'kill "$cluster" 2>/dev/null; wait; rm -rf "$work"' EXIT
    if ! read -r <"$work/ready"; then
        cat "$work/dev.log" >&2
        exit 1
    fi
}
