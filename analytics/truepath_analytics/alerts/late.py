"""Critical rules that a run is found to break after the alerts have seen it: by a late span, a timeout or a rating.

The scoring job leaves a document for each such run, and the alert job takes it away.
"""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from truepath_analytics.alerts.policy import LateViolation, policy_of
from truepath_analytics.fidelity import Template
from truepath_analytics.runs import columns
from truepath_collector.store.database import Database
from truepath_collector.store.documents import Documents
from truepath_collector.store.sql import literal

LATE = "late_violation"
_OWN = ["id", "workflow", "version", "model", "end_ns"]
_BROKEN = ["broken_rules", "broken_agents", "broken_losses"]


def note_late(database: Database, rows: pa.Table, seen: Collection[int], templates: Mapping[str, Template]) -> None:
    """Call it before `rows` are written, so that a crash loses nothing. The alerts have had those at `seen`."""
    critical = {name: policy_of(template).critical for name, template in templates.items()}
    if not any(critical.values()):
        return
    rescored = rows.select([*_OWN, *_BROKEN, "template_version", "spans"]).take(columns.numbers(seen))
    breaks = zip(rescored["workflow"].to_pylist(), rescored["broken_rules"].to_pylist(), strict=True)
    grave = [at for at, (name, rules) in enumerate(breaks) if not critical.get(name, frozenset()).isdisjoint(rules)]
    if not grave:
        return
    runs = {run["id"]: run for run in rescored.take(columns.numbers(grave)).to_pylist()}
    earlier = f"SELECT id, template_version, spans, broken_rules FROM runs FINAL WHERE id IN {literal(list(runs))}"
    revision, found = database.next_revision(), {}
    for run_id, version, spans, known in database.rows(earlier):
        run = runs[run_id]
        if run["template_version"] != version and run["spans"] == spans:
            continue  # The rules changed, and the run did not.
        broken = tuple(each for each in zip(*map(run.get, _BROKEN), strict=True) if each[0] not in known)
        if any(rule in critical[run["workflow"]] for rule, _, _ in broken):
            found[LATE, f"{revision}-{run_id}"] = {name: run[name] for name in _OWN} | {"broken": broken}
    Documents(database).put(found)


def waiting(documents: Documents) -> dict[str, LateViolation]:
    """By key, oldest first."""
    bodies = documents.all(LATE) if documents.has_had(LATE) else {}
    return {key: _violation(**bodies[key]) for key in sorted(bodies)}


def _violation(broken: list[list[Any]], **own: Any) -> LateViolation:
    return LateViolation(**own, broken=tuple((rule, agent, loss) for rule, agent, loss in broken))
