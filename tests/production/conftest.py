import pytest

from tests.production import clickhouse as servers
from tests.support import PAYMENT_TEMPLATE
from truepath_collector.store.database import Database
from truepath_collector.store.schema import migrate


@pytest.fixture(scope="session")
def _clickhouse(tmp_path_factory):
    with servers.running(tmp_path_factory.mktemp("clickhouse")) as server:
        yield server


@pytest.fixture
def clickhouse(_clickhouse):
    yield _clickhouse
    if _clickhouse.pid:
        _clickhouse.misbehave()


@pytest.fixture
def store(clickhouse):
    """In this folder, the store is reached over HTTP."""
    with Database.at_url(url := clickhouse.new_url()) as database:
        migrate(database)
        database.url = url
        yield database


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    (folder / "standard_payment.yaml").write_text(PAYMENT_TEMPLATE)
    return folder
