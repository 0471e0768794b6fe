"""Deadlines on a live cluster: meeting one, predicting a finish, and the cost of planning."""

import time
from statistics import median, quantiles

import dunlin
from live import main, rate, timed


def meeting() -> None:
    """400 tasks of 0.2 s are allowed 20 s on 8 slots, beside four large jobs."""
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
        client = cluster.client()
        for _ in range(4):
            client.submit_command(["sleep", "0.2"], array=range(100_000))
        for title, executor in [
            ("Fair share", client),
            ("With the deadline", client.options(deadline=20, sensitivity="hard")),
        ]:
            began = time.perf_counter()
            job = executor.options(kind=title).submit_command(["sleep", "0.2"], array=range(400))
            while (status := job.status())["counts"]["succeeded"] < 40:
                time.sleep(0.02)
            predicted = time.perf_counter() - began + status["finish_in_ms"] / 1000
            job.wait()
            taken = time.perf_counter() - began
            print(f"{title}: {taken:.1f} s; after a tenth, {predicted:.1f} s was predicted.")


def planning() -> None:
    """Other work beside 10,000 unfinished jobs, which are delayed so as to take no slot."""
    for title in "without", "with":
        with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
            client = cluster.client()
            waiting = client.options(delay="1h", estimate=1)
            waiting = waiting.options(deadline="9h") if title == "with" else waiting
            for _ in range(10_000):
                waiting.submit_command(["true"], array=range(10))

            def call(client: dunlin.Client = client) -> None:
                client.submit(abs, 1).result()

            def spawns(client: dunlin.Client = client) -> None:
                client.submit_command(["/bin/true"], array=range(5000)).wait()

            call()
            calls = [1e3 * timed(call) for _ in range(3000)]
            print(
                f"Beside 10,000 jobs {title} deadlines: a call takes {median(calls):.2f} ms, or "
                f"{quantiles(calls, n=100)[-1]:.2f} at p99; {rate(5000, spawns)} processes/s."
            )


if __name__ == "__main__":
    main(meeting, planning)
