"""Chains with known answers, and runs drawn from them, for the studies and the tests."""

import numpy as np

from truepath_analytics.reliability import Chain
from truepath_analytics.reliability.simulation import walk

WIN, LOSE = "SUCCESS", "FAILURE"


def written(**rows):
    """A chain that starts in its first state."""
    columns = [*rows, WIN, LOSE]
    table = [[row.get(column, 0) for column in columns] for row in rows.values()]
    return Chain(tuple(rows), np.eye(len(columns))[0], np.array(table))


def row(win=0.0, lose=0.0, **moves):
    return {WIN: win, LOSE: lose, **moves}


SEVEN = {
    "payment": written(
        auth=row(risk=0.88, auth=0.08, lose=0.04),
        risk=row(debit=0.7, review=0.22, lose=0.08),
        review=row(debit=0.55, risk=0.25, lose=0.2),
        debit=row(notify=0.85, debit=0.1, lose=0.05),
        notify=row(win=0.92, notify=0.08),
    ),
    "tool loop": written(
        think=row(act=0.85, answer=0.12, lose=0.03),
        act=row(observe=0.8, error=0.2),
        observe=row(think=0.55, answer=0.45),
        error=row(think=0.5, act=0.3, lose=0.2),
        answer=row(win=0.75, lose=0.15, think=0.1),
    ),
    "coding": written(
        search=row(read=0.8, search=0.2),
        read=row(edit=0.6, search=0.3, lose=0.1),
        edit=row(test=0.8, edit=0.15, lose=0.05),
        test=row(submit=0.45, debug=0.55),
        debug=row(edit=0.55, read=0.25, lose=0.2),
        submit=row(win=0.7, lose=0.3),
    ),
    "research": written(
        plan=row(query=0.95, lose=0.05),
        query=row(fetch=0.75, query=0.2, lose=0.05),
        fetch=row(draft=0.5, query=0.3, fetch=0.2),
        draft=row(cite=0.7, plan=0.2, lose=0.1),
        cite=row(win=0.8, draft=0.12, lose=0.08),
    ),
    "support": written(
        greet=row(lookup=0.9, escalate=0.1),
        lookup=row(propose=0.7, lookup=0.2, escalate=0.1),
        propose=row(apply=0.65, lookup=0.25, lose=0.1),
        apply=row(win=0.85, propose=0.1, lose=0.05),
        escalate=row(win=0.4, lose=0.6),
    ),
    "team": written(
        lead=row(build=0.6, design=0.38, lose=0.02),
        design=row(build=0.7, lead=0.25, lose=0.05),
        build=row(review=0.75, build=0.15, lose=0.1),
        review=row(merge=0.5, build=0.3, dispute=0.2),
        dispute=row(lead=0.6, lose=0.4),
        merge=row(win=0.9, lose=0.1),
    ),
    "browser": written(
        open=row(scan=0.9, lose=0.1),
        scan=row(click=0.6, fill=0.3, lose=0.1),
        click=row(scan=0.5, confirm=0.35, lose=0.15),
        fill=row(click=0.7, fill=0.2, lose=0.1),
        confirm=row(win=0.7, scan=0.15, lose=0.15),
    ),
}


def random_chain(states, rng, *, exits=(0.12, 0.06), branches=None):
    """Each state leads to `branches` others (default: all), and ends the run with about the chances `exits`."""
    rows = np.zeros((states, states + 2))
    rows[:, states:] = rng.uniform(0.5, 1.5, (states, 2)) * exits
    for each in rows:
        targets = rng.choice(states, branches or states, replace=False)
        each[targets] = rng.dirichlet(np.ones(len(targets))) * (1 - each.sum())
    return Chain(tuple(f"s{i}" for i in range(states)), np.eye(states + 2)[0], rows)


def draw(chain, runs, rng, *, censored=0.0):
    """Sequences and outcomes. A share `censored` of the runs is watched for only 1 to 10 steps."""
    m = len(chain.states)
    run, _, target = map(np.concatenate, zip(*walk(chain, runs, rng, 100_000), strict=True))
    target = target[np.argsort(run, kind="stable")]
    ends = np.flatnonzero(target >= m)
    names = np.array([*chain.states, WIN, LOSE], object)[target].tolist()
    sequences = [tuple(names[a + 1 : b]) for a, b in zip([-1, *ends[:-1].tolist()], ends.tolist(), strict=True)]
    outcomes = (target[ends] == m).tolist()
    for i in np.flatnonzero(rng.random(runs) < censored):
        watched = rng.integers(1, 11)
        if len(sequences[i]) >= watched:
            sequences[i], outcomes[i] = sequences[i][:watched], "censored"
    return sequences, outcomes


def draw_with_memory(chain, runs, rng, *, back=0.6):
    """A run that goes on returns to its previous state with chance `back`."""
    m, ladders = len(chain.states), chain.transitions.cumsum(1)
    sequences, outcomes = [], []
    for _ in range(runs):
        path = [0]
        while (target := int(ladders[path[-1]].searchsorted(rng.random() * (1 - 1e-12), "right"))) < m:
            path.append(path[-2] if len(path) > 1 and rng.random() < back else target)
        sequences.append(tuple(chain.states[i] for i in path))
        outcomes.append(target == m)
    return sequences, outcomes
