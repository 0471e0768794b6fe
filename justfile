# `./run RECIPE` installs `just` if need be, and runs one of these.

set positional-arguments

target := env("CARGO_TARGET_DIR", justfile_directory() / "target")
release := target / "release/dunlin"
debug := target / "debug/dunlin"
study := "ORT_DISABLE_TELEMETRY=1 cargo run --release --locked --package dunlin-study -- --onnxruntime \"$(" + quote(release) + " setup | sed -n 's/^ONNX Runtime *//p')\""
python_packages := justfile_directory() / ".tools/python"

[private]
default:
    @just --list --unsorted

# Start a cluster, run commands, train and swap a model under load, and stop
demo: build
    scripts/demo {{ quote(release) }}

# Run every test; those that need containers only where a Docker engine answers
test *arguments: python-packages
    cargo test --workspace --locked --no-run
    {{ quote(debug) }} setup
    PYTHONPATH={{ quote(python_packages) }} scripts/test {{ quote(debug) }} "$@"

# Check formatting, lints and types
lint: python-packages
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- --deny warnings
    {{ quote(python_packages / "bin/ruff") }} format --check .
    {{ quote(python_packages / "bin/ruff") }} check .
    PYTHONPATH={{ quote(python_packages) }} python3 -m mypy --strict examples

# All that CI runs
check: lint test

# Build target/release/dunlin, and fetch the servers and library that it needs
build:
    cargo build --release --locked --package dunlin
    {{ quote(release) }} setup

# Build the images that compose.yaml uses, from this machine's own files
images: build
    scripts/build-images {{ quote(release) }} local

# Time spawned tasks beside xargs -P
bench *arguments: build
    benchmarks/spawn {{ quote(release) }} "$@"

# Print the simulator's tables; `--trace FILE` adds a real trace
study *arguments: build
    {{ study }} tables "$@"

# Train the built-in model afresh
model: build
    {{ study }} model libs/inference/built-in.onnx

# Write schemas/ afresh from the types
schemas:
    UPDATE_SCHEMAS=1 cargo test --workspace --test integration schemas

[private]
python-packages:
    @cmp -s requirements-dev.txt {{ quote(python_packages / "requirements.txt") }} || { \
        rm -rf {{ quote(python_packages) }} && \
        python3 -m pip install --quiet --target {{ quote(python_packages) }} --requirement requirements-dev.txt && \
        cp requirements-dev.txt {{ quote(python_packages / "requirements.txt") }}; }
