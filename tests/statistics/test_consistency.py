from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from rapidfuzz.distance import Levenshtein

from tests.statistics.checks import numbers_in
from truepath_analytics.consistency import (
    Attempt,
    Weights,
    analyse_consistency,
    fingerprints,
    first_divergence,
    output_similarity,
    sequence_consistency,
    task_consistency,
)
from truepath_analytics.consistency.attempts import first_difference
from truepath_collector.errors import UserError


def test_sequence_measures_have_the_worked_values():
    found = sequence_consistency(["ABC", "ABC", "AC"])
    assert (found.similarity, found.edit_distance, found.modal_share) == approx((7 / 9, 2 / 3, 2 / 3))
    assert [(choice.step, choice.share) for choice in found.choices] == [("A", 1), ("B", 2 / 3), ("C", 2 / 3)]
    assert sequence_consistency([[], []]).similarity == 1
    assert sequence_consistency(["AB"]) is None


@given(st.lists(st.text("abc", max_size=5), min_size=2, max_size=9))
def test_deduplicating_gives_what_every_pair_gives(sequences):
    found, pairs = sequence_consistency(sequences), list(combinations(sequences, 2))
    assert found.similarity == approx(fmean(Levenshtein.normalized_similarity(a, b) for a, b in pairs))
    assert found.identical_pairs == approx(fmean(a == b for a, b in pairs))
    parted = [first_difference(a, b) for a, b in pairs if a != b]
    assert found.mean_divergence == (approx(fmean(parted)) if parted else None)


def test_sampled_pairs_stay_within_a_hundredth():
    from rapidfuzz.process import cdist

    rng = np.random.default_rng(0)
    sequences = ["".join(rng.choice(list("abcdef"), 9)) for _ in range(2_100)] + ["abcabc"] * 700
    every = cdist(sequences, sequences, scorer=Levenshtein.normalized_similarity)
    assert sequence_consistency(sequences).similarity == approx(every[np.triu_indices(2_800, 1)].mean(), abs=0.01)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (Attempt("f", [{"a": 1, "b": 2}]), Attempt("f", [{"a": 1, "b": 3}]), 1 / 3),
        (Attempt("f", ['{"a": 1, "b": [2.0]}']), Attempt("f", [{"b": [2], "a": 1.0}]), 1),
        (Attempt("f", [{"a": 1}]), Attempt("g", [{"a": 1}]), 0),
        (Attempt("f", [{"a": 1}]), Attempt("f", [{"a": True}]), 0),
        (Attempt("f", ["{}"]), Attempt("fg", ["", "{broken"]), 1),
        (Attempt("f"), Attempt("f"), None),
        (Attempt("", []), Attempt("f", [{}]), None),
    ],
)
def test_argument_consistency(first, second, expected):
    assert task_consistency([first, second]).argument_consistency == approx(expected)


def test_output_measures_match_their_definitions():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = ["The refund was sent", "the refund was denied today", "The refund was sent", "no booking found"]
    vectors = TfidfVectorizer().fit_transform(texts).toarray()
    found = output_similarity(texts, embed=lambda given: [[len(text) == 19, len(text) != 19] for text in given])
    assert found.exact == approx(1 / 6)
    assert found.rouge_l == approx((1 + 2 * (2 * 3 / 9)) / 6)
    assert found.tfidf_cosine == approx(fmean(a @ b for a, b in combinations(vectors, 2)))
    assert found.embedding_cosine == approx(2 / 6)
    assert output_similarity(["退款已发送", "退款已拒绝"]).rouge_l == approx(0.6)


def test_the_score_weighs_what_can_be_measured():
    runs = [Attempt("AB", [{}, {"x": 1}], "yes"), Attempt("AC", [{}, {"x": 1}], "no")]
    assert task_consistency(runs).score == approx(0.3 * 0.5 + 0.3 * 0.75 + 0.2 * 0.5)
    assert task_consistency([Attempt("AB"), Attempt("AC")]).score == approx((0.5 + 0.75) / 2)
    assert task_consistency(runs, weights=Weights(0, 1, 0, 0)).score == approx(0.75)
    with pytest.raises(UserError, match="weights"):
        Weights(0, 0, 0, 0)


@pytest.mark.parametrize(
    ("other", "level", "diagnosis", "parted"),
    [
        (Attempt("AB", [{"x": 1}, {}], "ok", True), "exact", "stable", None),
        (Attempt("AB", [{"x": 1}, {}], "fine", True), "same_path", "stable", ("output", None)),
        (Attempt("AB", [{"x": 2}, {}], "ok", False), "same_path", "same_path_bad_results", ("arguments", 1)),
        (Attempt("BA", [{}, {"x": 1}], "fine", True), "equivalent", "many_valid_paths", ("step", 1)),
        (Attempt("A", [{"x": 1}], "ok", True), "same_output", "many_valid_paths", ("step", 2)),
        (Attempt("AC", [{}, {}], "sorry", False), "none", "erratic", ("step", 2)),
    ],
)
def test_level_diagnosis_and_divergence(other, level, diagnosis, parted):
    first = Attempt("AB", [{"x": 1}, {}], "ok", True)
    task, divergence = task_consistency([first, other]), first_divergence(first, other)
    assert (task.level, task.diagnosis) == (level, diagnosis)
    assert (divergence and (divergence.kind, divergence.position)) == parted
    assert task.divergence == divergence
    assert (fingerprints(first) == fingerprints(other)) == (level == "exact")


def test_runs_group_by_task_then_by_input_within_a_workflow():
    report = analyse_consistency(
        [
            Attempt("A", task_id="t", input=1),
            Attempt("A", task_id="t", input=2),
            Attempt("B", task_id="t", workflow="other"),
            Attempt("A", input='{"a":1,"b":2}'),
            Attempt("B", input={"b": 2, "a": 1}),
            Attempt("A", input="alone"),
            Attempt("A"),
            Attempt("A"),
        ]
    )
    found = [(task.task_id[:6], task.runs, task.sequence_similarity) for task in report.tasks]
    assert found == [("input:", 2, 0), ("t", 2, 1), ("t", 1, None)]
    assert report.summary.ungrouped_runs == 3


def test_without_repeats_the_report_says_so():
    report = analyse_consistency([Attempt("A", task_id="t")])
    assert report.summary.score is None
    assert "No task was run twice" in report.words


@given(st.lists(st.tuples(st.text("AB", max_size=3), st.text(max_size=6), st.none() | st.booleans()), max_size=5))
def test_any_runs_give_shares_and_never_nan(runs):
    report = analyse_consistency(Attempt(steps, [text] * len(steps), text, won, "t") for steps, text, won in runs)
    assert all(0 <= number <= 1 for number in numbers_in(report.summary))
    assert all(np.isfinite(number) for number in numbers_in(report))
