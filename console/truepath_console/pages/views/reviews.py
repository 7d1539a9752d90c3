"""The queue of runs to review, and what the reviews add up to."""

from typing import get_args
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from truepath_analytics.reviews import Decision, ReviewBook
from truepath_analytics.runs import trends
from truepath_analytics.runs.table import Selection
from truepath_console.explaining import explain
from truepath_console.pages.forms import Form
from truepath_console.pages.links import Links
from truepath_console.pages.rendering import render
from truepath_console.pages.views.runs import NO_SUCH_RUN, REVIEWER_COOKIE
from truepath_console.reviewing import review_of
from truepath_console.services import Services

QUEUE_A_PAGE = 20
LATEST_REVIEWS = 10


def attach(router: APIRouter, services: Services) -> None:
    book = ReviewBook(services.database)

    @router.get("/review")
    def queue(request: Request, workflow: str = "", after: str = "") -> Response:
        selection = Selection(workflow=workflow)
        waiting = book.queue(selection, QUEUE_A_PAGE + 1, after)
        return render(
            request,
            "review.html",
            workflow=workflow,
            workflows=sorted(trends.presences(services.database)),
            runs=waiting[:QUEUE_A_PAGE],
            more=len(waiting) > QUEUE_A_PAGE,
            after=after,
            count=book.count_waiting(selection) if after or len(waiting) > QUEUE_A_PAGE else len(waiting),
            rules=book.by_rule(workflow),
            latest=book.latest(workflow, LATEST_REVIEWS),
        )

    @router.post("/review")
    def record(request: Request, run: str, form: Form) -> Response:
        if (found := explain(services, run)) is None:
            raise HTTPException(404, NO_SUCH_RUN)
        decisions = {
            name.removeprefix("rule:"): decision
            for name, value in form.items()
            for decision in get_args(Decision)
            if name.startswith("rule:") and value == decision
        }
        review = book.record(review_of(found, decisions, form.get("note", ""), form.get("reviewer", "")))
        links = Links.of(request)
        target = links.run(run) + "#review"
        if "next" in form:
            following = book.queue(Selection(workflow=review.workflow), 1)
            target = links.run(following[0].id) if following else links.page("review", workflow=review.workflow)
        response = RedirectResponse(target, 303)
        response.set_cookie(REVIEWER_COOKIE, quote(review.reviewer), httponly=True, samesite="lax")
        return response
