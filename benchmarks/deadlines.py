"""Measures on a live cluster how deadlines are met and predicted, and what planning costs."""

import time
from statistics import median, quantiles

import dunlin
from live import main, rate, timed
from spread import ROUNDS, spread


def meeting() -> None:
    """Runs 400 tasks of 0.2 s on 8 slots beside four large jobs, with and without a deadline."""
    with dunlin.LocalCluster(agents=2, cpus=4) as cluster:
        client = cluster.client()
        for _ in range(4):
            client.submit_command(["sleep", "0.2"], array=range(100_000))
        # By fair share the job takes over a minute, so that case runs only once.
        for title, executor, rounds in [
            ("By fair share, one run", client, 1),
            ("With a deadline of 20 s", client.options(deadline=20, sensitivity="hard"), ROUNDS),
        ]:
            taken, predicted = [], []
            for number in range(rounds):
                # Each round has a new kind, so that it learns nothing from the round before.
                of_new_kind = executor.options(kind=f"{title} {number}")
                began = time.perf_counter()
                job = of_new_kind.submit_command(["sleep", "0.2"], array=range(400))
                while (status := job.status())["counts"]["succeeded"] < 40:
                    time.sleep(0.02)
                predicted.append(time.perf_counter() - began + status["finish_in_ms"] / 1000)
                job.wait()
                taken.append(time.perf_counter() - began)
            print(f"{title}: the job took {spread(taken)} s.")
            print(f"After a tenth of its tasks, the prediction was {spread(predicted)} s.")


def planning() -> None:
    """Times other work beside 10,000 unfinished jobs, which are delayed so as to take no slot."""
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
            rounds = [[1e3 * timed(call) for _ in range(3000)] for _ in range(ROUNDS)]
            p50 = spread(median(calls) for calls in rounds)
            p99 = spread(quantiles(calls, n=100)[-1] for calls in rounds)
            print(f"Beside 10,000 jobs {title} deadlines:")
            print(f"a call takes {p50} ms at p50 and {p99} ms at p99,")
            print(f"and {rate(5000, spawns)} processes run a second.")


if __name__ == "__main__":
    main(meeting, planning)
