# `./run RECIPE` installs `just` if need be, and runs one of these.

set positional-arguments

target := env("CARGO_TARGET_DIR", justfile_directory() / "target")
release := target / "release/dunlin"
debug := target / "debug/dunlin"
study := "ORT_DISABLE_TELEMETRY=1 cargo run --release --locked --package dunlin-study -- --onnxruntime \"$(" + quote(release) + " setup | sed -n 's/^ONNX Runtime *//p')\""
venv := justfile_directory() / ".tools/venv"
python_packages := justfile_directory() / ".tools/python"

[private]
default:
    @just --list --unsorted

# Start a cluster, run commands, watch it learn to avoid a slow node, and stop
demo:
    scripts/demo

# Run every test; those that need containers only where a Docker engine answers
test *arguments: python-packages
    cargo build --workspace --all-targets --locked
    {{ quote(debug) }} setup
    PYTHONPATH={{ quote(python_packages) }} scripts/test {{ quote(debug) }} "$@"

# Check formatting, lints and types
lint: python-packages
    cargo fmt --all --check
    cargo clippy --workspace --all-targets --locked -- --deny warnings
    {{ quote(python_packages / "bin/ruff") }} format --check .
    {{ quote(python_packages / "bin/ruff") }} check .
    PYTHONPATH={{ quote(python_packages) }} python3 -m mypy

# All that CI runs
check: lint test

# Build target/release/dunlin, and fetch the servers and library that it needs
build:
    cargo build --release --locked --package dunlin
    {{ quote(release) }} setup

# Build the image where no registry answers, on stand-ins made of this machine's own files
stand-ins: build
    scripts/stand-ins {{ quote(release) }} local

# Write the release archive and the Python wheel to dist/
package:
    scripts/package dist

# Run a job from each package and from `cargo install --git`, outside the checkout
check-packages: package
    scripts/check-packages dist

# Run a job from each package on a system with glibc 2.28; needs root and micromamba
check-old-linux: package
    scripts/check-old-linux dist

# Make .tools/venv, with the Python package and the dunlin command in it
python: build
    test -d {{ quote(venv) }} || python3 -m venv {{ quote(venv) }}
    {{ quote(venv / "bin/pip") }} install --quiet ./libs/python
    ln --symbolic --force {{ quote(release) }} {{ quote(venv / "bin/dunlin") }}

# Time Dunlin beside HyperQueue, Ray, Dask and Celery; needs root, and about 40 minutes
bench *arguments: peers
    PATH={{ quote(venv / "bin") }}:$PATH {{ quote(venv / "bin/python") }} benchmarks/peers/compare.py "$@"

# Time work that moves data, beside Dask and Ray; needs root, and about 10 minutes
bench-data *arguments: peers
    PATH={{ quote(venv / "bin") }}:$PATH {{ quote(venv / "bin/python") }} benchmarks/peers/compare_data.py "$@"

# Time joblib, Dask, Parsl, Snakemake and actors on Dunlin, beside what it replaces; about 20 minutes
bench-drop-in *arguments: peers
    PATH={{ quote(venv / "bin") }}:$PATH {{ quote(venv / "bin/python") }} benchmarks/drop_in.py "$@"

# Time a sweep that gets its nodes from Slurm, beside a Slurm array; needs root, Slurm and about 12 minutes
bench-slurm: build
    PATH={{ quote(parent_directory(release)) }}:$PATH tests/with-slurm python3 benchmarks/batch.py

# Run the tests that joblib, Dask, Parsl and Snakemake ship, with Dunlin plugged in
suites *arguments: peers
    PATH={{ quote(venv / "bin") }}:$PATH {{ quote(venv / "bin/python") }} libs/python/tests/suites/run.py "$@"

# Time Dunlin alone: other inputs, many requests, many agents, and idling
bench-live *arguments: peers
    cargo build --release --locked --package dunlin-swarm
    DUNLIN_SWARM={{ quote(target / "release/dunlin-swarm") }} {{ quote(venv / "bin/python") }} benchmarks/live.py "$@"

# Time each feature through Python, Rust and bare NATS, on small and large inputs
bench-interfaces *arguments: peers
    cargo build --release --locked --package dunlin-client --example timing
    DUNLIN_TIMING={{ quote(target / "release/examples/timing") }} {{ quote(venv / "bin/python") }} benchmarks/interfaces.py "$@"

# Run 10,000 fault seeds; then kill a live cluster's processes, time failover and watch it level off
bench-faults *arguments: peers
    {{ quote(release) }} simulate-faults --seeds 10000
    {{ quote(venv / "bin/python") }} benchmarks/faults.py "$@"

# Send output through a narrow link, with slow syncs and in an outage; needs root, tc and strace
bench-links *arguments: peers
    {{ quote(venv / "bin/python") }} benchmarks/links.py "$@"

# Use three sites as one over slow links, and through cuts and kills; needs root and tc
bench-sites *arguments: peers
    {{ quote(release) }} simulate-faults --sites --seeds 10000
    PATH={{ quote(venv / "bin") }}:$PATH {{ quote(venv / "bin/python") }} benchmarks/sites.py "$@"

# Time calls with slow syncs, a slow network and three NATS servers; needs root and strace
bench-conditions: peers
    PATH={{ quote(venv / "bin") }}:$PATH {{ quote(venv / "bin/python") }} benchmarks/conditions.py

# Time one transfer and a broadcast between hosts on shaped links; needs root and tc
bench-transfers *arguments: peers
    {{ quote(venv / "bin/python") }} benchmarks/transfers.py "$@"

# Run a pipeline of 30 samples and 5 GiB on hosts that share no files; needs root
bench-pipeline *arguments: peers
    {{ quote(venv / "bin/python") }} benchmarks/pipeline.py "$@"

# Time priorities, fair share, huge arrays and graphs, and every command on a million tasks
bench-jobs *arguments: peers
    {{ quote(venv / "bin/python") }} benchmarks/jobs.py "$@"

# Meet a deadline on a live cluster, and time other work beside a plan for 10,000 jobs
bench-deadlines *arguments: peers
    {{ quote(venv / "bin/python") }} benchmarks/deadlines.py "$@"

# Time the cost of telemetry, and the dashboard with 100 nodes; needs chromium
bench-watching *arguments: peers
    {{ quote(venv / "bin/pip") }} install --quiet --requirement requirements-dev.txt
    {{ quote(venv / "bin/python") }} benchmarks/watching.py "$@"

# Time spawned tasks from the command line, beside xargs -P
bench-xargs *arguments: build
    benchmarks/spawn {{ quote(release) }} "$@"

# Print the simulator's tables; `--trace FILE` adds a real trace
study *arguments: build
    {{ study }} tables "$@"

# Watch live clusters of uneven nodes learn by themselves; needs root, and about 30 minutes
bench-learning *arguments: peers
    {{ quote(venv / "bin/python") }} benchmarks/learning.py "$@"

# Train the built-in model afresh
model: build
    {{ study }} model libs/inference/built-in.onnx

# Write schemas/ afresh from the types
schemas:
    UPDATE_SCHEMAS=1 cargo test --workspace --test integration schemas

[private]
peers: python
    {{ quote(venv / "bin/pip") }} install --quiet --requirement benchmarks/peers/requirements.txt
    {{ quote(release) }} setup --json | python3 -c 'import json, shlex, sys; found = json.load(sys.stdin); \
        print("#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s \"$@\"" % tuple(shlex.quote(found[key] or "") for key in ("redis_libraries", "redis_server")))' \
        > {{ quote(venv / "bin/redis-server") }}
    chmod +x {{ quote(venv / "bin/redis-server") }}

[private]
python-packages:
    @cmp -s requirements-dev.txt {{ quote(python_packages / "requirements.txt") }} || { \
        rm -rf {{ quote(python_packages) }} && \
        python3 -m pip install --quiet --target {{ quote(python_packages) }} --requirement requirements-dev.txt && \
        cp requirements-dev.txt {{ quote(python_packages / "requirements.txt") }}; }
