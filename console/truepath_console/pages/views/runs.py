"""The list of runs, and one run."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import APIRouter, HTTPException, Query, Request, Response

from truepath_analytics.reviews import ReviewBook
from truepath_analytics.runs import trends
from truepath_analytics.runs.listing import Order, choices, count_runs, list_runs
from truepath_analytics.runs.reading import Detail
from truepath_analytics.runs.span import Span
from truepath_console.explaining import explain
from truepath_console.pages.drawing.timeline import timeline
from truepath_console.pages.filters import Filtered, time_text
from truepath_console.pages.rendering import render
from truepath_console.pages.story import tell
from truepath_console.reviewing import questions
from truepath_console.services import Services

RUNS_A_PAGE = 50
ROWS_A_PAGE = 200
REVIEWER_COOKIE = "truepath_reviewer"  # only saves typing the name again
NO_SUCH_RUN = "No run has this id. A new run takes a moment to appear, and an old one may have been deleted."


def attach(router: APIRouter, services: Services) -> None:
    database, reviews = services.database, ReviewBook(services.database)

    @router.get("/runs")
    def runs(request: Request, filters: Filtered, order: Order = "newest", after: str = "") -> Response:
        selection = filters.selection()
        found = list_runs(database, selection.sql(), order, RUNS_A_PAGE + 1, after)
        return render(
            request,
            "runs.html",
            workflow=filters.workflow,
            filters=filters,
            since=time_text(selection.since_ns),
            until=time_text(selection.until_ns),
            order=order,
            after=after,
            runs=found[:RUNS_A_PAGE],
            more=len(found) > RUNS_A_PAGE,
            count=count_runs(database, selection.sql()) if after or len(found) > RUNS_A_PAGE else len(found),
            workflows=sorted(trends.presences(database)),
            choices=choices(database, filters.workflow),
        )

    @router.get("/runs/{run_id:path}")
    def run(
        request: Request,
        run_id: str,
        id: str = "",
        view: Literal["steps", "spans"] = "steps",
        at: Annotated[int, Query(ge=0)] = 0,
    ) -> Response:
        """`at` is the place of the row to show: it chooses the page of a long run, and that row comes in full."""
        found = explain(services, run_id or id, Detail.EVERYTHING if view == "spans" else Detail.MESSAGES)
        if found is None:
            raise HTTPException(404, NO_SUCH_RUN)
        story = tell(found.assembly.run, found.scorer, found.score) if found.assembly else None
        rows = _tree(found.assembly.spans) if found.assembly and view == "spans" else story.rows if story else []
        focus = at or (story.findings[0][1].place if story and story.findings and view == "steps" else 1)
        pages = max(1, ceil(len(rows) / ROWS_A_PAGE))
        start = min(pages - 1, (focus - 1) // ROWS_A_PAGE) * ROWS_A_PAGE
        return render(
            request,
            "run.html",
            workflow=found.summary.workflow,
            summary=found.summary,
            story=story,
            timeline=timeline(story) if story and view == "steps" else None,
            view=view,
            at=at,
            rows=rows[start : start + ROWS_A_PAGE],
            start=start,
            total=len(rows),
            page_size=ROWS_A_PAGE,
            questions=questions(found),
            review=reviews.get(found.summary.id),
            reviewer=unquote(request.cookies.get(REVIEWER_COOKIE, "")),
        )


def _tree(spans: Sequence[Span]) -> list[tuple[int, Span]]:
    """Each span after its parent, with its depth."""
    children: defaultdict[int | None, list[Span]] = defaultdict(list)
    for span in spans:
        children[span.parent.key if span.parent else None].append(span)
    ordered, stack = [], [(0, span) for span in reversed(children[None])]
    while stack:
        ordered.append(entry := stack.pop())
        stack += [(entry[0] + 1, child) for child in reversed(children[entry[1].key])]
    return ordered
