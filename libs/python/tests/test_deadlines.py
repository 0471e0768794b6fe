import pytest


def test_a_deadline_that_is_out_of_reach_warns_and_the_job_is_stored(client):
    late = client.options(deadline="10m", estimate="1h", value=2, delay="9m")
    with pytest.warns(RuntimeWarning, match="out of reach"):
        calls = late.submit_map(abs, [-1, -2])
    with pytest.warns(RuntimeWarning, match="out of reach"):
        command = late.submit_command(["true"])
    for job in calls, command:
        assert job.status()["state"] == "pending"
        job.cancel()


def test_calls_take_a_deadline(client):
    hurried = client.options(deadline=600, sensitivity="hard")
    assert list(hurried.map(abs, range(-5000, 0))) == list(range(5000, 0, -1))
    assert hurried.submit_command(["true"]).wait()["deadline"]["prospect"] == "met"
