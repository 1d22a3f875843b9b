"""`evaluate`: shared initial states, class matching, and exclusion of training scenes."""

import shutil

import numpy as np
import pytest

import egoview
from egoview.agents.evaluation.evaluator import run_evaluation

pytestmark = pytest.mark.usefixtures("no_reports")


class StrongestColorAgent:
    """Answers with the most saturated color so far. Its classes are not in the world's order."""

    classes = ("RED", "green", "blue", "ultraviolet")

    def predict(self, observation, state, episode_start, deterministic):
        assert set(observation) == {"image", "move", "motion", "body"}
        images = observation["image"].astype(int)
        saturations = (images - images.min(axis=3, keepdims=True)).max(axis=(1, 2))
        state = saturations if episode_start.all() else np.maximum(state, saturations)
        answers = np.where(state.max(axis=1) > 50, state.argmax(axis=1), 3)
        return np.c_[np.zeros_like(answers), answers], state


def test_evaluate_accepts_any_predictor_and_matches_classes_by_name(hint_panorama_directory):
    """The agent turns by 90 degrees and sees 90, so four glimpses are certain to see the patch."""
    summary = egoview.evaluate(
        StrongestColorAgent(), hint_panorama_directory, grid="4x1", window="3x1", fov=90, glimpses=4
    )
    assert (summary["scenes"], summary["episodes"], summary["split"]) == (18, 72, "test")
    accuracy = summary["policies"]["agent"]["accuracy"]
    assert 0.25 <= accuracy[0] < 0.4
    assert accuracy[-1] == 1
    assert summary["policies"]["sweep"]["accuracy"][-1] == 1
    assert summary["policies"]["random-moves"]["accuracy"][-1] < 0.9
    assert summary["differences"]["random-moves"]["difference"][0] == 0


def test_evaluation_shares_initial_states_and_applies_move_overrides(
    trained_run, hint_panorama_directory
):
    agent = egoview.load_agent(trained_run)
    baseline = egoview.load_agent(trained_run, policy="random")
    world = egoview.open_world(hint_panorama_directory, "test")
    evaluation = run_evaluation(agent, world, "test", baseline)
    poses_by_name = {name: results.poses for name, (results,) in evaluation.episode_results.items()}
    for poses in poses_by_name.values():
        np.testing.assert_array_equal(poses[:, 0], poses_by_name["agent"][:, 0])
    distinct_moves = {
        name: np.unique(np.diff(poses, axis=1).reshape(-1, 2) % 360, axis=0)
        for name, poses in poses_by_name.items()
    }
    assert distinct_moves["sweep"].tolist() == [[90, 0]]
    assert len(distinct_moves["random-moves"]) == len(agent.moves)
    assert len(distinct_moves["baseline"]) == len(agent.moves)


def test_sweep_override_reverses_at_azimuth_limits(hint_panorama_directory):
    world = egoview.open_world(hint_panorama_directory, "val")
    settings = {"grid": "3x1", "window": "3x1", "azimuth_limits": (0, 60), "glimpses": 5}
    evaluation = run_evaluation(StrongestColorAgent(), world, "val", **settings)
    azimuths = evaluation.episode_results["sweep"][0].poses[..., 0]
    assert np.unique(azimuths, axis=0).tolist() == [
        [0, 30, 60, 30, 0],
        [30, 60, 30, 0, 30],
        [60, 30, 0, 30, 60],
    ]


def test_evaluate_excludes_scenes_seen_in_training(trained_run, hint_panorama_directory, tmp_path):
    shutil.copytree(hint_panorama_directory, tmp_path / "test")
    agent = egoview.load_agent(trained_run)
    summary = egoview.evaluate(agent, tmp_path)
    assert (summary["left_out"], summary["scenes"]) == (72, 18)

    all_names = egoview.open_world(hint_panorama_directory).names
    train_names = egoview.open_world(hint_panorama_directory, "train").names
    for name in set(all_names) - set(train_names):
        (tmp_path / "test" / f"{name}.png").unlink()
    with pytest.raises(egoview.DataError, match="seen in training"):
        egoview.evaluate(agent, tmp_path)


def test_evaluate_rejects_unknown_classes_and_different_moves(trained_run, view_set_directory):
    with pytest.raises(egoview.DataError, match="never learned: cup, pear"):
        egoview.evaluate(egoview.load_agent(trained_run), view_set_directory)
    with pytest.raises(ValueError, match="moves that differ"):
        egoview.evaluate(egoview.load_agent(trained_run), grid="12x3")


def test_evaluate_splits_a_custom_world(tmp_path):
    class GrayLevelWorld(egoview.World):
        def draw(self, ids, poses, size, fov):
            return np.broadcast_to(np.uint8(ids * 6)[:, None, None, None], (len(ids), *size, 3))

    names = [str(index) for index in range(40)]
    world = GrayLevelWorld(names, ["dark", "light"], np.arange(40) // 20)
    run = egoview.train(world, tmp_path, size=8, steps=4)
    summary = egoview.evaluate(egoview.load_agent(run), world)
    assert (summary["split"], summary["scenes"]) == ("test", 8)


@pytest.mark.parametrize("setting", ["encoder", "classifier"])
def test_evaluate_excludes_scenes_seen_by_environment_networks(
    trained_run, hint_panorama_directory, setting
):
    class ConstantAgent:
        def predict(self, observation, state, episode_start, deterministic):
            # With a classifier, an action is only a move.
            action_shape = (2,) if setting == "encoder" else ()
            return np.zeros((len(episode_start), *action_shape), int), None

    options = {"split": "all", "size": 8, "starts": 1, setting: trained_run}
    summary = egoview.evaluate(ConstantAgent(), hint_panorama_directory, **options)
    assert (summary["left_out"], summary["scenes"]) == (72, 18)


def test_evaluate_rejects_unused_options_and_invalid_numbers(trained_run, hint_panorama_directory):
    class NegativeBeliefAgent(StrongestColorAgent):
        def belief(self, state):
            return np.full((len(state), 4), -1.4)

    nan_encoder = egoview.from_function(lambda images: np.full((len(images), 2), np.nan))
    for agent, options, message in (
        (egoview.load_agent(trained_run), {"policy": "random"}, "load_agent"),
        (egoview.load_agent(trained_run), {"classifier": trained_run}, "no classifier"),
        (StrongestColorAgent(), {"encoder": nan_encoder}, "NaN"),
        (NegativeBeliefAgent(), {}, "probabilities"),
    ):
        with pytest.raises(egoview.EgoviewError, match=message):
            egoview.evaluate(agent, hint_panorama_directory, size=8, starts=1, **options)


def test_evaluate_reports_majority_class_fraction(trained_run, hint_panorama_directory):
    world = egoview.open_world(hint_panorama_directory, "test")
    imbalanced_world = world.select([*np.flatnonzero(world.labels == 1)[:3], world.labels.argmax()])
    assert egoview.evaluate(trained_run, imbalanced_world, starts=2)["commonest"] == 0.75
