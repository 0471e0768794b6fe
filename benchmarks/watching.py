"""What telemetry costs, and how the dashboard does with a large cluster."""

import http.server
import shutil
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from statistics import median

import dunlin
from live import echo, main, timed
from playwright.sync_api import sync_playwright

SERVICES = ["controller", "agent", "log-collector", "labeller", "trainer"]


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def telemetry() -> None:
    """Two clusters take turns, one of them with metrics and traces at their defaults."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    with tempfile.TemporaryDirectory() as home:
        for service in SERVICES:
            settings = f"otlp_endpoint = '{endpoint}'\nmetrics_listen = '127.0.0.1:0'"
            Path(home, f"{service}.toml").write_text(settings)
        with (
            dunlin.LocalCluster(agents=2, cpus=4) as plain,
            dunlin.LocalCluster(agents=2, cpus=4, home=home) as watched,
        ):
            clients = [plain.client(), watched.client()]

            def spawns(client: dunlin.Client) -> None:
                client.submit_command(["/bin/true"], array=range(4000)).wait()

            def calls(client: dunlin.Client) -> None:
                list(client.map(echo, range(100_000)))

            for title, count, action in [("Processes", 4000, spawns), ("Calls", 100_000, calls)]:
                rounds = [[timed(partial(action, one)) for one in clients] for _ in range(11)]
                off, on = (count / median(times) for times in zip(*rounds, strict=True))
                print(
                    f"{title} a second: {off:,.0f} without, {on:,.0f} with ({on / off - 1:+.1%})."
                )


def dashboard() -> None:
    """From a click to the page, with 100 nodes running a job of a million tasks."""
    with dunlin.LocalCluster(agents=100, cpus=4) as cluster, sync_playwright() as playwright:
        job = cluster.client().submit_command(["sleep", "1"], array=range(1_000_000))
        time.sleep(10)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(cluster.dashboard)
        for title, place, sign in [
            ("The job", f"jobs/{job.id}", "text=Further"),
            ("Its failed tasks", f"jobs/{job.id}?state=failed", "text=None here"),
            ("Its last task", f"jobs/{job.id}/999999", "text=fair share"),
            ("The overview", "", ".flock .rim >> nth=99"),
        ]:
            began = time.perf_counter()
            page.evaluate("place => location.hash = place", f"/{place}")
            page.locator(sign).wait_for(state="attached")
            print(f"{title} shows after {1e3 * (time.perf_counter() - began):.0f} ms.")


if __name__ == "__main__":
    main(telemetry, dashboard)
