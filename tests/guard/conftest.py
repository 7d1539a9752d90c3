import logging

import pytest

from truepath import hooks
from truepath.testing import capture


@pytest.fixture(autouse=True)
def sent(caplog, request):
    """Nothing is sent, no guard outlasts its test, and a fault that was swallowed fails it."""
    caplog.set_level(logging.DEBUG, "truepath")
    with capture() as captured:
        yield captured
    hooks.set_hook(None)
    if "faults_expected" not in request.fixturenames:
        assert [record.exc_info for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def faults_expected():
    pass
