"""Spans that wait to be sent, on disk or in memory."""

import stat

import truepath
from tests.instrumentation.support import Sink, adds_up, one, pay, spooled, warnings
from truepath import _exporter
from truepath.testing import decode


def test_the_spool_is_private_and_bounded_and_keeps_the_newest(tmp_path, caplog):
    sink = Sink()
    truepath.configure(sink.url, spool_bytes=100_000)
    for number in range(60):
        pay(3, f"{number} " + "x" * 1000)
        assert not truepath.flush()
        assert sum(path.stat().st_size for path in spooled(tmp_path)) <= 100_000
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (*spooled(tmp_path), spooled(tmp_path)[0].parent)}
    assert modes == {0o600, 0o700}
    with sink:
        assert truepath.flush()
    assert len(sink.spans) + truepath.dropped()["spool_full"] == 240 and b'"59 x' in sink.bodies[-1]
    assert len(warnings(caplog)) == 2 and adds_up(sink.spans)


def test_what_was_spooled_for_one_destination_never_goes_to_another(sink, tmp_path):
    absent = Sink()
    truepath.configure(absent.url)
    pay()
    truepath.configure(sink.url)
    assert truepath.flush() and not sink.attempts and spooled(tmp_path)
    absent.__exit__()


def test_a_damaged_file_costs_only_its_own_spans(tmp_path):
    sink = Sink()
    truepath.configure(sink.url)
    for _ in range(3):
        pay()
        truepath.flush()
    damaged = spooled(tmp_path)[0]
    lost = len(decode(damaged.read_bytes()))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    (damaged.parent / "notes.txt").write_text("not ours")
    with sink:
        truepath.flush()
    assert len(sink.spans) == 6 - lost and truepath.dropped() == {"damaged": lost}


def test_without_a_folder_spans_wait_in_memory(tmp_path, caplog):
    (tmp_path / "file").touch()
    sink = Sink()
    truepath.configure(sink.url, spool_dir=tmp_path / "file")
    pay()
    assert not truepath.flush() and "wait in memory" in caplog.text
    with sink:
        assert truepath.flush() and adds_up(sink.spans)


def test_a_full_queue_drops_counts_and_shows_in_the_run_s_count(sent, monkeypatch):
    monkeypatch.setattr(_exporter, "MAX_QUEUE_BYTES", 5000)
    with truepath.run("payment"):
        for _ in range(2000):
            truepath.reason("why")
        arrived = len(sent.spans)
    assert arrived + truepath.dropped()["queue_full"] == 2000 and one(sent.spans, "payment") and not adds_up(sent.spans)
