import pytest


def test_a_deadline_that_is_out_of_reach_warns_and_the_job_still_runs(client):
    with pytest.warns(RuntimeWarning, match="out of reach"):
        job = client.options(deadline="1m", estimate="1h", value=2).submit_map(abs, [-1, -2])
    assert list(job.results()) == [1, 2]


def test_calls_take_a_deadline(client):
    hurried = client.options(deadline=600, sensitivity="hard")
    assert list(hurried.map(abs, range(-5000, 0))) == list(range(5000, 0, -1))
    assert hurried.submit_command(["true"]).wait()["deadline"]["prospect"] == "met"
