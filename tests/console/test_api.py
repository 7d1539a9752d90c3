"""The API behind the pages."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.console.site import MARKUP, PAYMENTS, SKIPS
from tests.support import Trace, eventually
from truepath_analytics.fidelity import parse_template

HTML, JSON = {"accept": "text/html"}, {"content-type": "application/json"}


def every_page(server, **query):
    after = ""
    while after is not None:
        page = server.get("/api/runs", **query, after=after)
        yield from page["runs"]
        after = page["next"]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ({}, PAYMENTS),
        ({"version": "2"}, 60),
        ({"verdict": "fail"}, len(SKIPS)),
        ({"outcome": "failure"}, 12),
        ({"agent": "risk"}, PAYMENTS - len(SKIPS)),
        ({"rule": "precondition:debit", "agent": "ledger"}, len(SKIPS)),
        ({"rule": "precondition:debit", "agent": "intake"}, 0),
        ({"id": "pay/01"}, 10),
        ({"task": "task-0"}, 18),
        ({"since": "2024-01-01 00:10", "until": "2024-01-01T01:30+01:00"}, 20),
        ({"until": "1960-01-01"}, 0),
    ],
)
def test_filters_agree_in_the_list_the_csv_and_the_totals(site, query, count):
    query = {"workflow": "standard_payment"} | query
    listed = [run["id"] for run in every_page(site, **query)]
    table = csv.DictReader(io.StringIO(site.http.get("/api/runs.csv", params=query).content.decode("utf-8-sig")))
    assert [row["id"] for row in table] == listed == sorted(listed, reverse=True)
    assert len(set(listed)) == site.get("/api/totals", **query)["overall"]["runs"] == count


def test_worst_first_pages_through_ties_without_loss(site):
    listed = [run["id"] for run in every_page(site, workflow="standard_payment", order="worst", limit=17)]
    assert listed[: len(SKIPS)] == SKIPS[::-1]
    assert len(set(listed)) == len(listed) == PAYMENTS


def test_a_run_scored_again_counts_once_with_its_new_score(server):
    def verdicts(**query):
        return [run["verdict"] for run in server.get("/api/runs", id="console-late", **query)["runs"]]

    spans = Trace("console-late").payment()
    server.send(*(span for span in spans if span["name"] != "risk_check"))
    eventually(lambda: verdicts() == ["fail"])
    server.send(*spans)
    eventually(lambda: "pass" in verdicts())
    assert (verdicts(), verdicts(verdict="fail")) == (["pass"], [])


def test_trends_follow_old_data_and_add_up_to_the_totals(site):
    trend = site.get("/api/trends", workflow="standard_payment")["standard_payment"]
    overall = site.get("/api/totals", workflow="standard_payment")["overall"]
    assert sum(point["runs"] for point in trend["points"]) == PAYMENTS
    assert trend["overall"]["fidelity"] == pytest.approx(overall["mean_fidelity"])
    assert trend["overall"]["success_rate"] == overall["success_rate"] == 0.9
    assert trend["points"][0]["fidelity"] == 1 > trend["points"][-1]["fidelity"]
    assert list(trend["releases"]) == ["1", "2"]
    ranges = site.get("/api/trends", range="15m")
    assert (ranges["standard_payment"]["overall"]["runs"], ranges["refunds"]["overall"]["runs"]) == (16, 30)


def test_formulas_in_csv_stay_text(site):
    text = site.http.get("/api/runs.csv", params={"workflow": "=odd", "id": "="}).content.decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert [row[name] for name in ("id", "workflow", "task_id", "version")] == ["'=1+1", "'=odd", "'@SUM(A1)", "' -2"]


def test_reviews_leave_the_queue_add_up_by_rule_and_keep_their_history(site):
    def review(run_id, decision, note=""):
        answers = {"run_id": run_id, "decisions": {"precondition:debit": decision}, "note": note}
        return site.http.post("/api/reviews", json=answers)

    for run_id in SKIPS[1:5]:
        review(run_id, "confirmed", "first").raise_for_status()
    review(SKIPS[4], "accepted", "on second thoughts").raise_for_status()

    waiting = {run["id"] for run in site.get("/api/reviews/queue", workflow="standard_payment")["runs"]}
    assert waiting - {SKIPS[0]} == set(SKIPS[5:])
    by_rule = {each["rule"]: each for each in site.get("/api/reviews/rules", workflow="standard_payment")}
    assert by_rule["precondition:debit"]["confirmed_share"] == 0.75
    lines = {each["run_id"]: each for each in map(json.loads, site.http.get("/api/reviews.jsonl").text.splitlines())}
    assert [each["note"] for each in (*lines[SKIPS[4]]["earlier"], lines[SKIPS[4]])] == ["first", "on second thoughts"]
    assert lines[SKIPS[4]]["run"]["verdict"] == "fail"

    half_a_letter = json.dumps({"run_id": SKIPS[5], "decisions": {"precondition:debit": "accepted"}, "note": "\ud83d"})
    assert site.http.post("/api/reviews", content=half_a_letter, headers=JSON).status_code == 422
    assert review("nobody", "confirmed").status_code == 404
    assert "nothing to review" in review("pay/000", "confirmed").json()["detail"]
    assert "no finding for 'precondition:debit'" in review(MARKUP, "confirmed").json()["detail"]


def test_a_draft_downloads_as_a_template(site):
    draft = parse_template(site.http.get("/draft", params={"workflow": "refunds", "download": 1}).text)
    assert "order:refund:find_order" in [rule.id for rule in draft.rules]


def test_a_mistake_gets_a_page_in_a_browser_and_a_sentence_elsewhere(site):
    page = site.http.get("/runs", params={"since": "yesterday"}, headers=HTML)
    assert (page.status_code, page.headers["content-type"]) == (400, "text/html; charset=utf-8")
    assert "since must be a time such as" in page.text
    answer = site.http.get("/api/runs", params={"limit": 0}, headers=HTML)
    assert answer.json() == {"detail": "limit: Input should be greater than or equal to 1."}


PAGES = "runs review incidents process draft reliability reproducibility reproducibility/runs compare runs/pay/060"
NAMES = "workflow version agent rule id task since until order after range at view skip change state to chance first"
VALUES = st.text(max_size=6) | st.sampled_from(
    [
        "standard_payment",
        "1",
        "9" * 30,
        "-1",
        "nan",
        "'\\",
        "\0",
        "9999-12-31T23:59-23:00",
        "debit",
        "avoid",
        "transition",
    ]
)


@settings(max_examples=80)
@given(st.sampled_from(["", *PAGES.split()]), st.dictionaries(st.sampled_from(NAMES.split()), VALUES, max_size=5))
def test_no_address_breaks_a_page(site, path, query):
    assert site.http.get(f"/{path}", params=query, headers=HTML).status_code < 500
