"""The counted transitions: enough to draw the chain, and to rebuild it from a stored report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from truepath_analytics.reliability.chain import Chain, Prior
from truepath_analytics.reliability.corpus import FAILURE, START, SUCCESS, Corpus, Floats
from truepath_analytics.reliability.memory import context_counts, second_order


@dataclass(frozen=True)
class State:
    name: str
    visits: int
    success: float  # the chance of success in the end, from here


@dataclass(frozen=True)
class Edge:
    source: str  # a state or START
    target: str  # a state, SUCCESS or FAILURE
    count: int
    chance: float


@dataclass(frozen=True)
class Graph:
    states: tuple[State, ...]
    edges: tuple[Edge, ...]
    prior: Prior
    # When memory was flagged: (previous, source, target, count), as positions in the chain's columns; -1 is START.
    contexts: tuple[tuple[int, int, int, int], ...]

    @classmethod
    def of(cls, corpus: Corpus, chain: Chain, prior: Prior, with_memory: bool) -> "Graph":
        counts, rows = corpus.counts(), np.vstack([chain.transitions, chain.start])
        sources, targets = (*chain.states, START), (*chain.states, SUCCESS, FAILURE)
        states = (
            State(name, int(counts[:, i].sum()), float(chain.success_from[i])) for i, name in enumerate(chain.states)
        )
        edges = (Edge(sources[i], targets[j], int(counts[i, j]), float(rows[i, j])) for i, j in np.argwhere(counts))
        return cls(tuple(states), tuple(edges), prior, tuple(context_counts(corpus)) if with_memory else ())

    @classmethod
    def from_json(cls, graph: Mapping[str, Any]) -> "Graph":
        states, edges = (State(**state) for state in graph["states"]), (Edge(**edge) for edge in graph["edges"])
        return cls(tuple(states), tuple(edges), graph["prior"], tuple(map(tuple, graph["contexts"])))

    def counts(self) -> Floats:
        m = len(self.states)
        place = {state.name: i for i, state in enumerate(self.states)} | {START: m, SUCCESS: m, FAILURE: m + 1}
        counts = np.zeros((m + 1, m + 2))
        for edge in self.edges:
            counts[place[edge.source], place[edge.target]] = edge.count
        return counts

    def chain(self) -> Chain:
        """The chain for what-ifs: second-order if the audit found memory."""
        counts = self.counts()
        chain = Chain.from_counts([state.name for state in self.states], counts, self.prior)
        return second_order(chain, counts, np.array(self.contexts)) if self.contexts else chain
