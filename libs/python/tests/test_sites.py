"""Calls that run at another site."""

import operator
import os
import subprocess
import time

import dunlin
import pytest


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """A client of a cluster that has the site `far`. A worker's parent tells which it is at."""
    far = dunlin.LocalCluster(agents=1, cpus=4)
    with far, dunlin.LocalCluster(agents=1, cpus=2) as home:
        login = tmp_path_factory.mktemp("login") / "far.toml"
        add_user = ["dunlin", f"--home={far.home}", "user", "add", "lab"]
        login.write_bytes(subprocess.check_output(add_user))
        subprocess.check_call(["dunlin", f"--home={home.home}", "site", "add", "far", login])
        with dunlin.Client(home=home.home) as client:
            yield client


def test_calls_stay_at_home_unless_they_name_a_site(origin):
    home = {origin.submit(os.getppid).result() for _ in range(10)}
    assert len(home) == 1
    assert origin.options(site="far").submit(os.getppid).result() not in home
    with pytest.raises(ZeroDivisionError):
        origin.options(site="far").submit(operator.truediv, 1, 0).result()


def test_a_map_uses_every_site_and_keeps_its_order(origin):
    def place(number):
        time.sleep(0.02)
        return number, os.getppid()

    numbers, places = zip(*origin.options(site="any").map(place, range(1000)), strict=True)
    assert list(numbers) == list(range(1000))
    assert len(set(places)) == 2


def test_large_values_and_futures_pass_between_sites(origin):
    far, data = origin.options(site="far"), os.urandom(3 << 20)
    twice = far.submit(operator.mul, data, 2)
    thrice = origin.submit(operator.add, twice, data)
    assert far.submit(operator.add, thrice, twice).result() == data * 5


def test_an_actor_lives_at_home(origin):
    with pytest.raises(ValueError, match="another site"):
        origin.options(site="far").actor(dict)
    with origin.options(site="any").actor(dict, a=1) as actor:
        assert actor.get("a").result() == 1
