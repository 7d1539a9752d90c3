"""Migrations, backups and the commands that look after a store."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from tests.production.released import SAMPLES, contents, fill
from tests.spine.pipeline import Pipeline
from tests.support import Server, Trace, cli, cli_json
from truepath_collector.errors import InputError, StoreUnavailable, UserError
from truepath_collector.store import backup, schema
from truepath_collector.store.address import Address
from truepath_collector.store.database import Database
from truepath_collector.store.sql import literal


def definitions(database):
    rows = database.rows(
        f"SELECT create_table_query FROM system.tables WHERE database = '{database.name}' ORDER BY name"
    )
    return [text.replace(database.name, "") for (text,) in rows]


def restore(database, path):
    with backup.restoring(database, path):
        pass


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
def test_a_store_of_each_schema_version_opens_whole(version):
    with Database.temporary() as old, Database.temporary() as new:
        restore(old, SAMPLES / f"{version:04d}.zip")
        schema.migrate(old)
        schema.migrate(new)
        fill(new)
        assert contents(old) == contents(new)

        flow = Pipeline(old)
        assert flow.send(*Trace("after").payment())["after"].verdict == "pass"
        flow.collector.close()


def test_a_migration_can_be_interrupted_after_any_statement(monkeypatch):
    with Database.temporary() as whole, Database.temporary() as database:
        schema.migrate(whole)
        execute = database.execute
        for allowed in count():
            done = count()

            def interrupted(sql, done=done, allowed=allowed):
                if next(done) == allowed:
                    raise KeyboardInterrupt
                execute(sql)

            monkeypatch.setattr(database, "execute", interrupted)
            try:
                schema.migrate(database)
                break
            except KeyboardInterrupt:
                continue
        monkeypatch.undo()
        assert allowed > 4
        assert definitions(database) == definitions(whole)


def test_several_may_migrate_at_once_and_an_older_release_refuses_the_result(clickhouse, store):
    url = clickhouse.new_url()

    def start(_):
        with Database.at_url(url) as database:
            schema.migrate(database)
            return definitions(database)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [definitions(store)] * 4
    store.execute(f"INSERT INTO migrations VALUES ({len(schema.MIGRATIONS) + 1})")
    for opening in (schema.migrate, schema.require_current):
        with pytest.raises(UserError, match="Upgrade Truepath"):
            opening(store)


def test_a_clusters_definitions_parse_and_keep_a_batch_on_one_shard():
    cluster = Database(None, "tp", "", embedded=False, cluster="main")
    written = [each for path in schema.MIGRATIONS for each in path.read_text().split(";\n") if each.strip()]
    written.append("ALTER TABLE spans ADD COLUMN IF NOT EXISTS later UInt8")
    with Database.temporary() as parser:
        statements = [
            parser.value(f"SELECT formatQuerySingleLine({literal(each)})")
            for statement in written
            for each in schema.statements_for(cluster, statement)
        ]
    assert all(" ON CLUSTER main " in each for each in statements)
    local, spread, *others, first_alter, second_alter = statements
    assert "ReplicatedMergeTree('/clickhouse/tables/tp/spans/{shard}', '{shard}-{replica}')" in local
    assert spread.endswith("Distributed('main', tp, spans_local, intHash64(batch))")
    assert all("/all', '{shard}-{replica}'" in each for each in others)
    assert [each.split()[2] for each in (first_alter, second_alter)] == ["tp.spans_local", "tp.spans"]


def test_an_old_or_unwilling_server_is_named_without_its_password(clickhouse):
    with pytest.raises(UserError, match="holds no store"):
        Database.at_url(clickhouse.new_url(), create=False)
    clickhouse.misbehave(version="24.8.1.1")
    with pytest.raises(UserError, match=r"is version 24\.8.* needs 25\.8 or later"):
        Database.at_url(clickhouse.new_url())
    with pytest.raises(StoreUnavailable, match="Authentication failed") as refusal:
        Database.at_url(clickhouse.new_url().replace("front-", "hunter2"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    ["tcp://u:hunter2@h:9000", "u:hunter2@h", "http://u:hunter2/x@h", "http://u:1?hunter2=1@h", "http://h/?hunter2=1"],
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(UserError) as refusal:
        Address.parse(url)
    assert "hunter2" not in str(refusal.value)


def test_a_url_gives_its_parts(tmp_path):
    (tmp_path / "password").write_text("hunter2\r\n")
    address = Address.parse(f"https://ana@[::1]/agents?cluster=main&password_file={tmp_path}/password")
    assert (str(address), address.user, address.password) == ("https://[::1]:8443/agents", "ana", "hunter2")
    assert "hunter2" not in repr(address)


def test_a_backup_moves_a_store_in_pieces_and_only_into_an_empty_one(store, tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_ROWS_A_PIECE", 1)
    monkeypatch.setattr(backup, "_BYTES_A_PIECE", 1)
    file, cut = tmp_path / "store.zip", tmp_path / "cut.zip"
    with Database.temporary() as embedded:
        schema.migrate(embedded)
        fill(embedded)
        file.write_bytes(b"".join(backup.dump(embedded)))
        expected = contents(embedded)
    assert len(zipfile.ZipFile(file).namelist()) > 8
    cut.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="not a whole Truepath backup"):
        restore(store, cut)
    with pytest.raises(KeyboardInterrupt), backup.restoring(store, file):
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="has not finished"):
        schema.migrate(store)

    restore(store, file)

    schema.require_current(store)
    assert contents(store) == expected
    with pytest.raises(UserError, match="already holds runs"):
        restore(store, file)


def test_erase_back_up_and_restore_as_a_user_does(tmp_path, templates, clickhouse):
    file, env = tmp_path / "store.zip", {"TRUEPATH_CLICKHOUSE": clickhouse.new_url()}
    with Server(tmp_path, "--templates", templates, "--grace", 0, "--keep-spans", 30) as server:
        server.send(*Trace("kept").payment(), *Trace("Zq9-doomed").payment(input="Zq9-private"))
        server.run("Zq9-doomed")
        assert "nothing was erased" in server.http.post("/api/erasures", json={"ids": ["typo"]}).text
        assert cli("erase", "Zq9-doomed", "--data", server.data).stdout == "Erased 1 run.\n"
        assert server.get("/api/status")["spans"] == server.get("/api/storage")["tables"]["spans"]["rows"] == 4
        cli("backup", file, "--server", server.url)
    # ClickHouse has not merely hidden the rows: the parts that held them are gone.
    assert len([path for path in server.data.rglob("count.txt") if (path.parent / "partition.dat").exists()]) == 1
    assert not file.stat().st_mode & 0o077

    assert "Restored 1 run and 4 spans" in cli("restore", file, env=env).stdout
    assert [run["id"] for run in cli_json("runs", env=env)["runs"]] == ["kept"]


def test_another_files_run_of_the_same_id_is_kept_apart(tmp_path, server):
    name = tmp_path.name
    for steps in (["auth", "debit"], ["debit"], ["debit"]):
        rows = (f"{name},{step},2026-01-01T00:00:0{second}Z" for second, step in enumerate(steps))
        (tmp_path / "log.csv").write_text("\n".join(["case_id,activity,timestamp", *rows]))
        cli("import", tmp_path / "log.csv", "--workflow", name, "--server", server.url)
    server.send(*Trace(f"{name}-last").payment())
    server.run(f"{name}-last")
    runs = cli_json("runs", "--workflow", name, "--server", server.url)["runs"]
    assert sorted(len(run["steps"]) for run in runs) == [1, 2]
