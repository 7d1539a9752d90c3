import csv
import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.building import fields, read_runs, read_spans, save
from truepath import wire
from truepath_collector.errors import InputError, UserError
from truepath_console.file_options import read_options

CLEAN = """\
run,step,time,agent,arguments,outcome,task
r1,debit,2024-03-14T13:05:00Z,ledger,"{""n"": 1}",success,t
r2,auth,2024-03-02T09:00:00Z,intake,,failure,t
r1,auth,2024-03-14T09:00:00Z,intake,,success,t
"""
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


def timed(pattern):
    def spell(text):
        moment = datetime.fromisoformat(text)
        return pattern(moment.timestamp()) if callable(pattern) else moment.strftime(pattern)

    return table([ROWS[0], *([*row[:2], spell(row[2]), *row[3:]] for row in ROWS[1:])])


SAVED = {
    "semicolons and a mark": "\ufeffsep=;\r\n" + table(ROWS, delimiter=";"),
    "tabs": table(ROWS, delimiter="\t"),
    "old mac": CLEAN.replace("\n", "\r"),
    "titles and blanks": table([["Steps, March", ""], [], ROWS[0], [""] * 7, *ROWS[1:], []]),
    "other names": table(
        [["Case ID", " ACTIVITY ", "Timestamp (UTC)", "org:resource", "Args", "Outcome", "Task-Id"], *ROWS[1:]]
    ),
    "an index column": table([[number or "", *row] for number, row in enumerate(ROWS)]),
    "joined files": table([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "other words": CLEAN.replace("success", "TRUE").replace("failure", "0"),
    "python": CLEAN.replace('""n""', "'n'"),
    "date and time": CLEAN.replace("time", "date,time").replace("T", ",").replace("Z", ""),
    "json lines": "\n".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) for row in ROWS[1:]),
    **{
        pattern: timed(pattern)
        for pattern in (
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M:%S",
            "%Y/%m/%d %H:%M",
            "%d %b %Y %H:%M UTC",
            "%B %d, %Y %I:%M %p",
            "%Y%m%d%H%M%S",
        )
    },
    "seconds": timed(str),
    "milliseconds": timed(lambda seconds: int(seconds * 1000)),
    "spreadsheet days": timed(lambda seconds: seconds / 86400 + 25569),
}


def test_the_clean_table(tmp_path):
    runs = read_runs(save(tmp_path, CLEAN))
    assert fields(runs["r1"], "name", "agent", "arguments") == [
        ("auth", "intake", None),
        ("debit", "ledger", '{"n": 1}'),
    ]
    assert runs["r1"]["steps"][0]["start"] == datetime(2024, 3, 14, 9, tzinfo=UTC).timestamp() * 10**9
    assert [(run[wire.OUTCOME], run[wire.TASK_ID]) for run in runs.values()] == [("failure", "t"), ("success", "t")]


@pytest.mark.parametrize("way", SAVED)
def test_as_people_save_it(tmp_path, way):
    assert read_runs(save(tmp_path, SAVED[way])) == read_runs(save(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("run,step,time\n1,a,01/02/2024 10:00\n", 2, "--time-format day-first"),
        ("run,step,time\n1,a,13/02/2024\n1,b,02/13/2024\n", 3, "earlier dates are day-first"),
        ("run,step,time\n1,a,1.71E+12\n", 2, "rounded by a spreadsheet"),
        ("run,step,time\n1,a,2024-01-02 10:00 CST\n", 2, "offset"),
        ("run,step,time\n1,a,10:00\n", 2, "no full date"),
        ('run,step,time,result\n1,a,1,"two\nlines"\n1,b,soon,\n', 4, "'soon'"),
        ("run,step,when\n1,a,1\n", 1, "--column time=NAME"),
        ("order,step,time\n1,a,1\n", 1, "--column run=NAME"),
        ("run,step,step,time\n1,a,b,1\n", 1, "two columns"),
        ("run,step,time\n1,a,1\n,b,2\n", 3, "no run"),
        ("run,step,time\n1,a,b,1\n", 2, "4 cells"),
        ('run,step,time\n1,"a,1\n1,b,2\n', 2, "not closed"),
        ("run,step,time,outcome\n1,a,1,approved\n", 2, "--column outcome="),
        ("run,step,time,outcome\n1,a,1,success\n1,b,2,failure\n", 3, "--column status="),
        ("run,step,time\n", None, "no spans"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, line, cause):
    with pytest.raises(InputError) as raised:
        read_runs(save(tmp_path, text, "steps.csv"))
    assert (raised.value.line, cause in raised.value.cause) == (line, True), raised.value


def test_options_say_what_the_file_does_not(tmp_path):
    options = read_options(["run=Order", "step=what", "time=when", "status=outcome"], "day-first", "Europe/Paris")
    path = save(tmp_path, "order,what,when,outcome\n7,a,01/02/2024 10:00,failure\n")
    run = read_runs(path, **vars(options))["7"]
    assert fields(run, "start", "ok") == [(datetime(2024, 2, 1, 9, tzinfo=UTC).timestamp() * 10**9, False)]
    assert run[wire.OUTCOME] == "unknown"
    assert fields(read_runs(save(tmp_path, "run,step\n1,b\n1,a\n"), columns={"time": ""})["1"], "name") == ["b", "a"]


@pytest.mark.parametrize("wrong", [{"columns": ["who=x"]}, {"time_format": "dd/mm"}, {"time_zone": "Mars/Base"}])
def test_a_wrong_option_is_named(wrong):
    with pytest.raises(UserError, match=r"^--"):
        read_options(**wrong)


def test_xes_starts_and_completions_make_one_step(tmp_path):
    rows = [("a", "schedule"), ("a", "start"), ("b", "start"), ("a", "complete"), ("b", "ate_abort"), ("c", "complete")]
    header = ["case:concept:name", "concept:name", "lifecycle:transition", "time:timestamp"]
    run = read_runs(save(tmp_path, table([header, *(["1", *row, at] for at, row in enumerate(rows))])))["1"]
    assert fields(run, "name", "start", "end", "ok") == [
        ("a", 1e9, 3e9, True),
        ("b", 2e9, 4e9, False),
        ("c", 5e9, 5e9, True),
    ]


def test_a_table_that_has_grown_keeps_its_span_ids(tmp_path):
    before, after = (
        {(span.trace_id, span.span_id) for span in read_spans(save(tmp_path, text))}
        for text in (CLEAN, CLEAN + "r1,auth,2024-03-15T00:00:00Z,intake,,,\n")
    )
    assert (before < after, len(after - before)) == (True, 1)


cells = (
    st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n",;'), min_size=1, max_size=6)
    .map(str.strip)
    .filter(bool)
)


@given(st.lists(st.tuples(st.sampled_from("xyz"), cells, st.integers(0, 2)), min_size=1), st.sampled_from(",;\t|"))
def test_scattered_rows_are_ordered_by_time_then_by_place(tmp_path_factory, rows, separator):
    path = save(tmp_path_factory.getbasetemp(), table([("run", "step", "time"), *rows], delimiter=separator))
    runs = read_runs(path)
    assert set(runs) == {row[0] for row in rows}
    for run_id, run in runs.items():
        assert fields(run, "name") == [step for each, step, _ in sorted(rows, key=lambda row: row[2]) if each == run_id]
        assert len(set(fields(run, "start"))) == len(run["steps"])


def test_a_gap_that_pandas_left_is_no_name(tmp_path):
    row = '{"run": 7.0, "step": "auth", "time": 5, "agent": NaN, "task": NaN}'

    run = read_runs(save(tmp_path, row))["7"]

    assert (fields(run, "agent"), run.get("truepath.task_id")) == ([None], None)
