"""Reliability, reproducibility, and two versions compared. The heavy imports wait for their first reader."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, BackgroundTasks, HTTPException, Query, Request, Response

from truepath_analytics.jobs.statistics import CONSISTENCY, RELIABILITY, key_of
from truepath_collector.errors import UserError
from truepath_console.comparing import Comparisons
from truepath_console.pages.chain import drawings
from truepath_console.pages.rendering import render
from truepath_console.pages.subject import subject
from truepath_console.pages.views.runs import NO_SUCH_RUN
from truepath_console.services import Services

Change = Literal["retry", "fallback", "avoid", "transition"]

TASKS_A_PAGE = 50


def attach(router: APIRouter, services: Services) -> None:
    database, comparisons = services.database, Comparisons(services)

    def stored(kind: str, about: dict[str, Any]) -> dict[str, Any]:
        document = services.documents.get(kind, key_of(about["workflow"], about["version"]))
        return {"report": None, "reason": "", "updated": None} | (document or {})

    @router.get("/reliability")
    def reliability(
        request: Request,
        workflow: str = "",
        version: str = "",
        change: Change | None = None,
        state: str = "",
        to: str = "",
        chance: Annotated[float, Query(ge=0, le=100)] = 80,
    ) -> Response:
        about = subject(database, workflow, version)
        document, what_if, refusal = stored(RELIABILITY, about), None, ""
        if (report := document["report"]) and change:
            try:
                what_if = _try(report, change, state, to, chance / 100)
            except UserError as error:
                refusal = str(error)
        asked = {"change": change, "state": state, "to": to, "chance": chance}
        drawn = drawings(report, what_if) if report else {}
        return render(
            request, "reliability.html", **document | about | drawn, asked=asked, what_if=what_if, refusal=refusal
        )

    @router.get("/reproducibility")
    def reproducibility(
        request: Request, workflow: str = "", version: str = "", skip: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        about = subject(database, workflow, version)
        return render(
            request, "reproducibility.html", **stored(CONSISTENCY, about) | about, skip=skip, most=TASKS_A_PAGE
        )

    @router.get("/reproducibility/runs")
    def two_runs(request: Request, first: str, second: str) -> Response:
        from truepath_analytics.consistency import first_divergence
        from truepath_analytics.observations import attempt_of
        from truepath_console.pages.side_by_side import side_by_side

        summaries = {each.id: each for each in map(services.runs.summary, (first, second)) if each}
        runs = {run.id: run for run in services.runs.runs(list(summaries.values()))}
        if first not in runs or second not in runs:
            raise HTTPException(404, NO_SUCH_RUN)
        named = (replace(attempt_of(runs[id]), id=name) for id, name in ((first, "run A"), (second, "run B")))
        return render(
            request,
            "two_runs.html",
            workflow=summaries[first].workflow,
            sides=[(summaries[id], runs[id]) for id in (first, second)],
            divergence=first_divergence(*named),
            steps=side_by_side(runs[first], runs[second]),
        )

    @router.get("/compare")
    def compare(
        request: Request, afterwards: BackgroundTasks, workflow: str = "", baseline: str = "", candidate: str = ""
    ) -> Response:
        """By default the newest version, against the one before it."""
        about = subject(database, workflow)
        workflow, versions, answer = about["workflow"], about["versions"], None
        if len(versions) > 1:
            candidate = candidate if candidate in versions else versions[-1]
            baseline = baseline if baseline in versions else versions[max(0, versions.index(candidate) - 1)]
            if baseline != candidate:
                answer = comparisons.get(workflow, baseline, candidate, afterwards)
        return render(request, "compare.html", **about, baseline=baseline, candidate=candidate, answer=answer)


def _try(report: dict[str, Any], change: Change, state: str, to: str, chance: float) -> dict[str, Any]:
    from truepath_analytics.observations import as_json
    from truepath_analytics.reliability import Avoid, Edit, Fallback, Graph, Retry, SetTransition, what_if

    if change == "transition" and not to:
        raise UserError("Choose the state that it leads to.")
    edits: dict[Change, Edit] = {
        "retry": Retry(state),
        "fallback": Fallback(state, chance),
        "avoid": Avoid(state, to or None),
        "transition": SetTransition(state, to, chance),
    }
    return as_json(what_if(Graph.from_json(report["graph"]).chain(), edits[change], steps=len(report["curve"])))
