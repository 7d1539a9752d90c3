"""How likely an agent is to succeed, within how many steps, how many times in a row, and what would help most."""

from truepath_analytics.reliability.analysis import analyse_reliability
from truepath_analytics.reliability.chain import Chain, fit_chain, goel_okumoto, one_state_reliability
from truepath_analytics.reliability.corpus import NotEnoughData, state_name
from truepath_analytics.reliability.edits import Avoid, Edit, Fallback, Move, Retry, SetTransition, WhatIf, what_if
from truepath_analytics.reliability.graph import Graph
from truepath_analytics.reliability.repeats import repeated_trials
from truepath_analytics.reliability.results import Reliability
from truepath_analytics.reliability.states import StateModel, states_from_features

__all__ = [
    "Avoid",
    "Chain",
    "Edit",
    "Fallback",
    "Graph",
    "Move",
    "NotEnoughData",
    "Reliability",
    "Retry",
    "SetTransition",
    "StateModel",
    "WhatIf",
    "analyse_reliability",
    "fit_chain",
    "goel_okumoto",
    "one_state_reliability",
    "repeated_trials",
    "state_name",
    "states_from_features",
    "what_if",
]
