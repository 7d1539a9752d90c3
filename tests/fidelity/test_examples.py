"""The example templates on public runs."""

import json

from tests.conftest import ROOT
from tests.support import cli_json

TEMPLATES = ROOT / "examples/templates"
# Each labelled failure that a rule reaches, as (task, the label's message number), with that rule.
REACHED = {
    (2, 3): "order:serve:authenticate",
    (3, 3): "order:serve:authenticate",
    (12, 19): "precondition:write:confirmed",
    (20, 41): "precondition:swap_items:available",
    (20, 49): "precondition:change_delivered",
    (20, 61): "precondition:change_delivered",
    (34, 17): "precondition:swap_items:one_for_one",
    (34, 21): "precondition:modify_items",
    (41, 17): "precondition:change_pending",
    (74, 21): "precondition:change_delivered",
    (98, 21): "precondition:change_pending",
    (105, 43): "precondition:change_pending",
}


def rules_broken(report):
    return {run["task_id"]: {each["rule"] for each in run["violations"]} for run in report["runs"] if run["violations"]}


def test_retail_reaches_the_labelled_failures_and_flags_nothing_else(shared):
    folder = shared / "data/tau-bench-retail-agentrx"
    labelled = json.loads((folder / "tau_ground_truth.json").read_text())
    labels = {(run["trajectory_id"], each["step_number"]) for run in labelled for each in run["failures"]}

    report = cli_json("check", folder / "tau_dataset_failed.json.gz", "-t", TEMPLATES / "retail.yaml", status=1)

    found = {(int(task), rule) for task, rules in rules_broken(report).items() for rule in rules}
    assert len(labels) == 39 and REACHED.keys() <= labels
    # Two more faults that the labels pass over: an exchange of a pending order, and a change with no consent.
    unlabelled = {(98, "precondition:change_delivered"), (105, "precondition:write:confirmed")}
    assert found == {(task, rule) for (task, _), rule in REACHED.items()} | unlabelled
    assert report["summary"]["verdicts"]["unknown"] == 0


def test_the_full_airline_policy_previewed_against_the_small_one(shared):
    runs, small = shared / "data/tau-bench-airline/gpt-4o-airline.json.gz", shared / "templates/airline.yaml"

    report = cli_json("template", "preview", TEMPLATES / "airline.yaml", runs, "--against", small)

    failing = {each["id"]: each["rules"] for each in report["newly_failing"]}
    assert (report["runs"], len(failing), report["newly_passing"], report["newly_unknown"]) == (200, 24, [], [])
    assert failing["0/2"] == ["precondition:write:confirmed"]
    assert failing["10/0"] == ["precondition:book:bag_allowance"]
    assert failing["28/0"] == ["precondition:cancel:not_flown"]
