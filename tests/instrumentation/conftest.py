import logging
import os

import pytest

from tests.instrumentation.support import Sink
from truepath import _problems, _runtime
from truepath.testing import capture


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, caplog, request):
    """No setting leaks in or out, nothing is sent unless a test says where, and a swallowed fault fails the test."""
    for name in [name for name in os.environ if name.startswith(("TRUEPATH_", "OTEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TRUEPATH_SPOOL_DIR", str(tmp_path / "spool"))
    caplog.set_level(logging.DEBUG, "truepath")
    _problems.forget()
    before = _runtime.swap(_runtime.Runtime(_runtime.Settings(enabled=False)))
    yield
    if exporter := _runtime.swap(before).exporter:
        exporter.close(0)
    if "faults_expected" not in request.fixturenames:
        assert [record.exc_info for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def faults_expected():
    pass


@pytest.fixture
def sent():
    with capture() as captured:
        yield captured


@pytest.fixture
def sink():
    with Sink() as running:
        yield running
