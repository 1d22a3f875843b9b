"""Agents must learn. In the hint panoramas, only one that follows the hint finds the class."""

import pytest
import torch

import egoview
from egoview.agents.policies import lookahead, planner
from egoview.agents.recognizer import ByteDropout

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def train_and_evaluate(hint_panorama_directory, hint_env_settings, tmp_path):
    """Return a function from options of `train` to each policy's accuracy after each glimpse."""

    def compute_accuracies(**options):
        run = egoview.train(hint_panorama_directory, tmp_path, **hint_env_settings, **options)
        agent = egoview.load_agent(run, encoder=options.get("encoder"))
        policies = egoview.evaluate(agent)["policies"]
        return {name: metrics["accuracy"] for name, metrics in policies.items()}

    return compute_accuracies


@pytest.mark.parametrize(("agent", "recipe"), [("planner", "staged"), ("lookahead", "end-to-end")])
def test_agent_learns_where_to_look_from_pixels(train_and_evaluate, agent, recipe):
    accuracies = train_and_evaluate(agent=agent, recipe=recipe, steps=250)
    assert accuracies["agent"][0] < 0.6
    assert accuracies["agent"][-1] > 0.9
    assert max(accuracies["random-moves"][-1], accuracies["sweep"][-1]) < 0.85


@pytest.mark.parametrize("agent", ["planner", "lookahead-off"])
def test_agent_learns_on_frozen_features(train_and_evaluate, column_mean_encoder, agent):
    accuracies = train_and_evaluate(agent=agent, encoder=column_mean_encoder, steps=200)
    assert accuracies["agent"][-1] > 0.9


@pytest.mark.parametrize("agent", ["planner", "lookahead-off"])
def test_agent_does_not_learn_where_to_look_without_policy_loss(
    train_and_evaluate, column_mean_encoder, agent, monkeypatch
):
    monkeypatch.setattr(lookahead, "ACTOR_WEIGHT", 0)
    monkeypatch.setattr(planner, "PLAN_WEIGHT", 0)
    accuracies = train_and_evaluate(agent=agent, encoder=column_mean_encoder, steps=200)
    assert accuracies["agent"][-1] < 0.87


def test_random_agent_learns_only_to_classify(train_and_evaluate, column_mean_encoder):
    accuracies = train_and_evaluate(agent="random", encoder=column_mean_encoder, steps=200)
    assert 0.5 < accuracies["agent"][-1] < 0.75


def test_advantages_subtract_leave_one_out_mean():
    advantages = lookahead.compute_advantages(torch.tensor([1.0, 0, 0, 1, 1, 1]), group_size=3)
    assert advantages.tolist() == pytest.approx([1, -0.5, -0.5, 0, 0, 0])


def test_look_ahead_loss_is_cosine_distance_to_detached_target():
    predicted = torch.tensor([[2.0, 0], [1, 0]], requires_grad=True)
    target = torch.tensor([[5.0, 0], [0, 3]], requires_grad=True)
    loss = lookahead.compute_look_ahead_loss(predicted, target)
    loss.backward()
    assert loss.item() == pytest.approx(0.5)
    assert target.grad is None


def test_byte_dropout_drops_fraction_and_preserves_mean():
    torch.manual_seed(0)
    outputs = ByteDropout(0.3)(torch.ones(999, 101))
    assert (outputs == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert outputs.mean() == pytest.approx(1, abs=0.02)
