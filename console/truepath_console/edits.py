"""What-ifs as they are written on the command line and in the API."""

from collections.abc import Sequence

from truepath_analytics.reliability import Avoid, Edit, Fallback, Retry, SetTransition
from truepath_collector.errors import UserError

Texts = Sequence[str] | None


def parse_edits(transitions: Texts, avoided: Texts, retries: Texts, fallbacks: Texts) -> list[Edit]:
    """In this order, so that a fallback can follow a retry."""
    edits: list[Edit] = []
    for text in transitions or ():
        move, chance = _with_chance(text, "'STATE -> STATE = CHANCE', such as 'debit -> FAILURE = 0.01'")
        state, arrow, to = move.partition("->")
        if not arrow:
            raise UserError(f"{text!r} names one state: write 'STATE -> STATE = CHANCE'")
        edits.append(SetTransition(state.strip(), to.strip(), chance))
    for text in avoided or ():
        state, _, instead = text.partition("->")
        edits.append(Avoid(state.strip(), instead.strip() or None))
    edits += [Retry(state) for state in retries or ()]
    edits += [Fallback(*_with_chance(text, "STATE=CHANCE, such as debit=0.8")) for text in fallbacks or ()]
    return edits


def _with_chance(text: str, form: str) -> tuple[str, float]:
    name, _, chance = text.rpartition("=")
    try:
        return name.strip(), float(chance)
    except ValueError:
        raise UserError(f"{text!r} gives no chance: write {form}") from None
