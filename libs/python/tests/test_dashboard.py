import shutil
import subprocess
import urllib.error
import urllib.request

import dunlin
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium")
expect.set_options(timeout=120_000)

MARKUP = "<img src=x onerror=document.title='run'><b>é</b>"


@pytest.fixture
def page(cluster):
    """A browser page. The test fails if it fetches from another host, or if its scripts fail."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        urls, errors = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert all(url.startswith("http://127.0.0.1:") for url in urls) and not errors


def test_nothing_is_shown_or_changed_without_the_token(cluster, page):
    address, token = cluster.dashboard.split("#token=")
    page.goto(address)
    page.get_by_label("Token").fill("a guess")
    page.get_by_role("button").click()
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    expect(page.locator("main")).to_be_empty()
    page.get_by_label("Token").fill(token)
    page.get_by_role("button").click()
    expect(page.locator(".flock .rim")).to_have_count(2)

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for subject, presented, status in ("jobs", "", 401), ("submit", token, 404):
        headers = {"Authorization": f"Bearer {presented}"}
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            direct.open(urllib.request.Request(f"{address}api/dunlin.{subject}", b"{}", headers))


def test_a_failed_task_is_found_by_clicking_and_its_text_stays_text(cluster, client, page):
    page.goto(cluster.dashboard)
    script = 'echo "$1"; echo "$1" >&2; test "$1" = fine'
    job = client.submit_command(["sh", "-c", script, MARKUP, "{line}"], lines=["fine", MARKUP])
    job.wait()
    page.get_by_role("link", name=job.id, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    page.get_by_role("link", name="failed").click()
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="1", exact=True).click()

    expect(page.locator("pre")).to_have_text([MARKUP] * 3)
    expect(page.get_by_role("row").last).to_contain_text("wait")
    assert page.title() == "Dunlin" and "token" not in page.url
    assert page.locator("main img, main b").count() == 0


def test_a_site_is_shown_with_its_load_and_then_its_silence(page, tmp_path):
    with dunlin.LocalCluster(cpus=1) as home:
        with dunlin.LocalCluster(cpus=3) as far:
            login = tmp_path / "far.toml"
            add_user = ["dunlin", f"--home={far.home}", "user", "add", "lab"]
            login.write_bytes(subprocess.check_output(add_user))
            subprocess.check_call(["dunlin", f"--home={home.home}", "site", "add", "far", login])
            page.goto(home.dashboard)
            site = page.get_by_role("row").filter(has_text="far")
            expect(site).to_contain_text("0 of 3")
        expect(site).to_contain_text("lost")


def test_moves_a_models_curves_and_its_swap_are_drawn(page, tmp_path, eventually):
    (tmp_path / "agent.toml").write_text("trace_rate = 1.0")
    (tmp_path / "load.csv").write_text(
        "arrival,duration,cpus\n" + "".join(f"{n},0.01,{1 + n % 2}\n" for n in range(300))
    )
    with dunlin.LocalCluster(agents=3, cpus=2, home=tmp_path) as cluster:

        def run(*arguments):
            return subprocess.run(["dunlin", f"--home={tmp_path}", *arguments]).returncode == 0

        def replay(policy):
            return run("replay", tmp_path / "load.csv", "--load=0.7", f"--policy={policy}")

        page.goto(cluster.dashboard)
        eventually(lambda: replay("heuristic") and page.locator(".flow").count())
        eventually(lambda: replay("rule") and run("model", "train"))
        run("model", "rollout", "1")
        expect(page.locator("svg text", has_text="model 1")).to_have_count(2)
        page.get_by_role("link", name="Models").click()
        expect(
            page.locator("section", has_text="loss in training").locator(".curve")
        ).to_have_count(2)
        expect(page.get_by_text("On held-back decisions")).to_be_visible()
