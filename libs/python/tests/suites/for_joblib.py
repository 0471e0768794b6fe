"""Adds Dunlin to each of joblib's lists of backends, and keeps only the tests that then use it."""

import dunlin.joblib  # noqa: F401
import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    module = metafunc.module
    for mark in metafunc.definition.iter_markers("parametrize"):
        backends = mark.args[1]
        is_for_all = isinstance(backends, list) and backends[:2] == module.PROCESS_BACKENDS[:2]
        if is_for_all and "dunlin" not in backends:
            backends.append("dunlin")


def pytest_collection_modifyitems(items):
    def uses_dunlin(item):
        return hasattr(item, "callspec") and "dunlin" in str(item.callspec.params).lower()

    items[:] = filter(uses_dunlin, items)
