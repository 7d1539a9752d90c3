"""The report of `truepath template preview`."""

from collections import Counter
from typing import Any

from truepath_analytics.fidelity import Scorer
from truepath_analytics.fidelity.preview import Preview, Standing, preview, standing
from truepath_analytics.runs.reading import detail_for
from truepath_analytics.runs.table import Selection
from truepath_console.reports.terminal import counted, say
from truepath_console.sources import Source

_KINDS = {"newly_failing": "fail", "newly_passing": "pass", "newly_unknown": "be unknown"}


def preview_runs(source: Source, edited: Scorer, current: Scorer | None, selection: Selection, latest: int) -> Preview:
    """Compares with `current`, or without it with the stored scores."""
    if current:
        runs = source.runs(selection, max(detail_for(edited), detail_for(current)), latest)
        return preview(edited, ((run, standing(current, run)) for run in runs))
    return preview(
        edited,
        (
            (run, Standing(stored.verdict, [rule for rule, _, loss in stored.broken if loss], stored.unknown))
            for stored, run in source.paired(selection, detail_for(edited), latest)
            if run and stored.state != "open"  # whose score is still moving
        ),
    )


def as_json(result: Preview) -> dict[str, Any]:
    return {"runs": result.runs} | {kind: [each._asdict() for each in getattr(result, kind)] for kind in _KINDS}


def print_preview(result: Preview, show: int, *, limited: bool) -> None:
    totals = []
    for kind, verb in _KINDS.items():
        changes = getattr(result, kind)
        totals.append(f"{len(changes):,} would newly {verb}")
        if not changes:
            continue
        rules = Counter(rule for change in changes for rule in change.rules).most_common()
        say(f"Would newly {verb}: " + ", ".join(f"{rule} ({count:,})" for rule, count in rules))
        for change in changes[:show]:
            say(f"  {change.id}  {change.message or 'was held back by ' + ', '.join(change.rules)}")
        if len(changes) > show:
            say(f"  and {len(changes) - show:,} more")
        say()
    say(f"Of {'the latest ' * limited}{counted(result.runs, 'run')}, {', '.join(totals)}.")
