import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import PAYMENT_TEMPLATE, Server

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip, except under .ci/run, where everything must be there."""
    if os.environ.get("TRUEPATH_TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        unavailable("needs the public traces in ../shared")
    return folder


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or unavailable(f"needs {name} on PATH")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One real server for the tests that need no other. Its runs are everyone's, so look only at your own."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "templates").mkdir()
    (folder / "templates" / "standard_payment.yaml").write_text(PAYMENT_TEMPLATE)
    with Server(folder, "--templates", folder / "templates", "--grace", 0.3, "--idle", 2) as running:
        running.templates = folder / "templates"
        yield running


@pytest.fixture
def store():
    """A temporary embedded store in this process, with the schema in place."""
    from truepath_collector.store.database import Database
    from truepath_collector.store.schema import migrate

    with Database.temporary() as database:
        migrate(database)
        yield database
