"""Which runs a page or an API call is about, as its address says."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from fastapi import Depends, Query

from truepath_analytics.runs.table import Selection
from truepath_collector.errors import UserError
from truepath_console.reports.entries import moment

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME = "ISO 8601, in UTC unless it says otherwise; compared with the run's end."


@dataclass(frozen=True, kw_only=True)
class Filters:
    workflow: str = ""
    version: str = ""
    agent: Annotated[str, Query(description="With `rule`, the agent blamed for it. Alone, any that took part.")] = ""
    rule: Annotated[str, Query(description="The id of a broken rule.")] = ""
    verdict: Literal["", "pass", "fail", "unknown"] = ""
    outcome: Literal["", "success", "failure", "unknown"] = ""
    task: str = ""
    id: Annotated[str, Query(description="The start of a run's id.")] = ""
    since: Annotated[str, Query(description=_TIME)] = ""
    until: Annotated[str, Query(description=_TIME)] = ""

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def selection(self) -> Selection:
        return Selection(
            workflow=self.workflow,
            version=self.version,
            agent=self.agent,
            rule=self.rule,
            verdict=self.verdict,
            outcome=self.outcome,
            task_id=self.task,
            id_prefix=self.id.strip(),
            since_ns=_nanoseconds("since", self.since),
            until_ns=_nanoseconds("until", self.until),
        )


Filtered = Annotated[Filters, Depends()]


def time_text(nanoseconds: int) -> str:
    """As `since` and `until` take it, rounded down to a second."""
    return f"{moment(nanoseconds):%Y-%m-%dT%H:%M:%S}" if nanoseconds else ""


def _nanoseconds(name: str, text: str) -> int:
    if not text:
        return 0
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"{name} must be a time such as 2027-01-31T09:30, not {text[:40]!r}.") from None
    microseconds = (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return min(max(1, microseconds * 1000), 2**64 - 1)
