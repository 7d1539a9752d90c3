import numpy as np
import pytest
from pytest import approx
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, silhouette_score

from truepath_analytics.reliability import analyse_reliability, states_from_features
from truepath_analytics.reliability.ward import pair_distances, silhouette, ward_partitions
from truepath_collector.errors import UserError


def test_weighted_silhouette_has_the_worked_value():
    distances = pair_distances(np.array([[0.0], [1], [5]]))
    assert silhouette(distances, np.array([3.0, 1, 2]), np.array([0, 0, 1])) == approx(0.925)


def test_weights_give_what_scikit_learn_gives_on_every_step():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(60, 3)), rng.integers(1, 12, 60)
    every, distances = np.repeat(points, weights, axis=0), pair_distances(points)
    partitions = ward_partitions(distances, weights.astype(float), 15)
    for k in range(2, 16):
        expected = AgglomerativeClustering(k).fit_predict(every)
        assert adjusted_rand_score(expected, np.repeat(partitions[k], weights)) == 1
        assert silhouette(distances, weights, partitions[k]) == approx(silhouette_score(every, expected), abs=1e-6)


@pytest.mark.parametrize("runs", [50, 1_000])
def test_an_encoders_noisy_features_give_back_the_states_with_their_names(runs):
    rng = np.random.default_rng(0)
    names = ["plan", "search", "edit", "test"]
    sequences = [tuple(rng.choice(names, 4).tolist()) for _ in range(runs)]
    encoded = states_from_features(sequences, lambda step: np.eye(4)[names.index(step)] + rng.normal(0, 0.05, 4))
    assert encoded.sequences == sequences
    assert [encoded.model.labels[state] for state in encoded.model.assign(np.eye(4))] == names


def test_states_that_share_a_name_get_labels_of_their_own():
    encoded = states_from_features([[("llm", 1), ("llm", 90)]] * 3, lambda step: [step[1]], name=lambda step: step[0])
    assert sorted(encoded.sequences[0]) == ["llm", "llm #2"]


def test_rule_features_tell_errors_and_repeats_apart_and_stop_at_15_states():
    report = analyse_reliability([["a", "a", "b (error)", "b"]] * 3, [True] * 3, states="features")
    assert {state.name for state in report.graph.states} == {"a", "a (again)", "b (error)", "b (again)"}
    many = analyse_reliability([[f"t{i}", f"t{i + 1}"] for i in range(40)] * 2, [True] * 80, states="features")
    assert len(many.graph.states) <= 15
    assert any("more" in state.name for state in many.graph.states)


@pytest.mark.parametrize("encoder", [lambda step: [float("nan")], lambda step: [0] * len(step), len, lambda step: []])
def test_a_bad_encoder_is_named(encoder):
    with pytest.raises(UserError, match="encoder must return"):
        states_from_features([["a", "bb"]], encoder)
