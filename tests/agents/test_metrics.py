"""Bootstrap intervals, calibration and the evaluation metrics, against known values."""

import numpy as np
import pytest
import torch
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, recall_score

from egoview.agents.calibration import Calibration
from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.metrics import compute_metrics
from egoview.agents.evaluation.statistics import (
    CALIBRATION_BIN_COUNT,
    compute_bootstrap_estimates,
    compute_calibration_error,
    compute_reliability_bins,
)


def test_bootstrap_resamples_scenes_and_not_episodes():
    """Repeating each scene's episode adds no information, and must not narrow the interval."""
    is_correct = (np.arange(400) % 4 > 0).repeat(20)[:, None, None]
    scenes = np.arange(400).repeat(20)
    estimate = compute_bootstrap_estimates({"agent": is_correct}, scenes)["agent"]
    margin = 1.96 * np.sqrt(0.75 * 0.25 / 400)
    assert estimate.mean == [0.75]
    assert estimate.interval[0] == pytest.approx([0.75 - margin, 0.75 + margin], abs=0.005)


def test_bootstrap_resamples_seeds_and_pairs_differences():
    rng = np.random.default_rng(0)
    seed_effects = rng.normal(size=40)
    uniform = np.broadcast_to(seed_effects[:, None], (50, 40, 1))
    scene_dependent = uniform + 9 * rng.normal(size=(50, 1, 1))
    values = {"uniform": uniform, "better": scene_dependent, "worse": scene_dependent - 1}
    estimates = compute_bootstrap_estimates(values, np.arange(50))
    expected_width = 3.92 * seed_effects.std() / 40**0.5
    assert np.ptp(estimates["uniform"].interval) == pytest.approx(expected_width, rel=0.1)
    assert estimates["better"].subtract(estimates["worse"]).interval == [pytest.approx([1, 1])]


def test_reliability_bins_match_scikit_learn():
    rng = np.random.default_rng(0)
    confidences, is_correct = rng.random(999), rng.random(999) < 0.6
    accuracies, mean_confidences = calibration_curve(
        is_correct, confidences, n_bins=CALIBRATION_BIN_COUNT, strategy="uniform"
    )
    bins = compute_reliability_bins(confidences, is_correct)
    np.testing.assert_allclose(bins[:, :2], np.c_[mean_confidences, accuracies])


def test_calibration_error_matches_known_value():
    error = compute_calibration_error(np.array([0.9, 0.9, 0.9, 0.5]), np.array([1, 1, 0, 1]))
    assert error == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.5)


def test_calibration_recovers_true_temperatures():
    torch.manual_seed(0)
    logits = 2 * torch.randn(8000, 4)
    labels = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]
    calibration = Calibration.fit(torch.stack([3 * logits, logits / 2]), labels, scene_count=8000)
    assert calibration.temperatures == pytest.approx([3, 0.5], rel=0.06)
    beliefs = calibration.compute_beliefs(
        torch.stack([3 * logits[0], logits[0] / 2]), glimpse_counts=torch.tensor([1, 7])
    )
    torch.testing.assert_close(beliefs, logits[[0, 0]].softmax(dim=1), atol=0.03, rtol=0)


def test_compute_metrics_matches_known_values():
    class_a_beliefs = np.array(
        [[0.95, 0.9, 0.2], [0.6, 0.85, 0.9], [0.7, 0.6, 0.3], [0.9, 0.4, 0.1]]
    )
    beliefs = np.dstack([class_a_beliefs, 1 - class_a_beliefs])
    labels = np.array([0, 0, 1, 1])
    episodes = {"scenes": np.arange(4), "labels": labels, "poses": None, "classes": ["a", "b"]}
    agent_results = EpisodeResults(
        **episodes, answers=beliefs.argmax(axis=2), beliefs=beliefs, confidence_threshold=0.8
    )
    constant_results = EpisodeResults(**episodes, answers=np.zeros((4, 3), int))

    metrics = compute_metrics(
        {"agent": [agent_results], "constant": [constant_results]}, ["a", "b", "absent"]
    )

    agent_metrics = metrics.policies["agent"]
    assert agent_metrics["accuracy"] == [0.5, 0.75, 0.75]
    recalls = recall_score(labels, agent_results.answers[:, 2], average=None)
    assert list(agent_metrics["per_class"].values()) == list(recalls)
    expected_log_loss = log_loss(labels, beliefs[:, 1])
    assert agent_metrics["calibration"]["log_loss"][1] == pytest.approx(expected_log_loss)
    stopping_point = agent_metrics["stopping"]["own"]
    assert stopping_point["glimpses"] == (1 + 2 + 3 + 1) / 4
    assert (stopping_point["accuracy"], stopping_point["change"]) == (0.75, 0)
    assert agent_metrics["stopping"]["curve"][0]["glimpses"] == 1
    assert metrics.differences["constant"]["difference"] == [0, 0.25, 0.25]
    assert metrics.pairs["constant"]["agent"]["difference"] == -0.25
    assert metrics.policies["constant"]["calibration"] is None
