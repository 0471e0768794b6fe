"""Measures what telemetry costs, and how fast the dashboard is with a large cluster."""

import http.server
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median

import dunlin
from live import echo, main, timed
from playwright.sync_api import sync_playwright
from spread import ROUNDS, spread

SERVICES = ["controller", "agent", "log-collector", "labeller", "trainer"]


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def telemetry() -> None:
    """Times two clusters in turn. One of them serves metrics, and sends metrics and traces."""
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
                off = [count / seconds for seconds, _ in rounds]
                on = [count / seconds for _, seconds in rounds]
                print(f"{title} a second: {spread(off)} without, and {spread(on)} with.")
                print(f"The medians differ by {median(on) / median(off) - 1:+.1%}.")


def dashboard() -> None:
    """Times each page from the click, while 100 nodes run a job of a million tasks."""
    with dunlin.LocalCluster(agents=100, cpus=4) as cluster, sync_playwright() as playwright:
        job = cluster.client().submit_command(["sleep", "1"], array=range(1_000_000))
        time.sleep(10)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        milliseconds = defaultdict(list)
        for _ in range(ROUNDS):
            page = browser.new_page()
            page.goto(cluster.dashboard)
            for title, place, selector in [
                ("The job", f"jobs/{job.id}", "text=Further"),
                ("The list of its failed tasks", f"jobs/{job.id}?state=failed", "text=None here"),
                ("Its last task", f"jobs/{job.id}/999999", "text=fair share"),
                ("The overview", "", ".flock .rim >> nth=99"),
            ]:
                began = time.perf_counter()
                page.evaluate("place => location.hash = place", f"/{place}")
                page.locator(selector).wait_for(state="attached")
                milliseconds[title].append(1e3 * (time.perf_counter() - began))
            page.close()
        for title, times in milliseconds.items():
            print(f"{title} shows after {spread(times)} ms.")


if __name__ == "__main__":
    main(telemetry, dashboard)
