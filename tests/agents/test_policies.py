"""The contract of every policy, and the behavior that defines each one."""

from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.stats import entropy

import egoview
from egoview.agents.evaluation.evaluator import evaluate_agent_groups, run_evaluation
from egoview.agents.evaluation.results import EvaluatedAgent
from egoview.agents.evaluation.upper_bounds import UPPER_BOUNDS
from egoview.agents.policies.infogain import compute_mutual_information
from egoview.agents.policies.registry import POLICIES, UPPER_BOUND_NAMES
from egoview.agents.training.options import TrainOptions
from egoview.agents.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture(scope="module", params=["panoramas with azimuth limits", "views", "rooms"])
def trainer_and_cache(request, hint_panorama_directory, view_set_directory, room_world):
    """A trainer for each kind of world, with a stage cache that keeps the tests fast."""
    data, settings = {
        "panoramas with azimuth limits": (
            hint_panorama_directory,
            {"grid": "5x2", "azimuth_limits": (-60, 60)},
        ),
        "views": (view_set_directory, {"window": "3x3"}),
        "rooms": (room_world, {"window": "3x1"}),
    }[request.param]
    return Trainer(egoview.open_world(data), TrainOptions(steps=4, size=8, **settings)), {}


def run_episodes(agent, world, split, **options):
    return run_evaluation(agent, world, split, **options).primary_results


def classify_views(agent, images):
    """Return the agent's single-view logits for uint8 images (N, H, W, 3)."""
    inputs = torch.tensor(images).permute(0, 3, 1, 2) / 255
    return agent.recogniser.score_view(agent.encoder(inputs))


@pytest.mark.parametrize("name", POLICIES)
def test_policy_trains_and_acts_identically_after_loading(trainer_and_cache, name, tmp_path):
    trainer, stage_cache = trainer_and_cache
    agent = trainer.train_agent(name, tmp_path, stage_cache=stage_cache)
    assert agent.run.config["training"]["steps"] == 4
    agent_groups = {
        "trained": [EvaluatedAgent(agent)],
        "loaded": [EvaluatedAgent(egoview.load_agent(tmp_path))],
    }
    evaluation = evaluate_agent_groups(
        agent_groups, trainer.train_world, "train", starts=2, glimpses=4
    )
    (trained,), (loaded,) = evaluation.episode_results.values()
    np.testing.assert_array_equal(trained.poses, loaded.poses)
    np.testing.assert_allclose(trained.beliefs, loaded.beliefs, atol=1e-6)
    np.testing.assert_allclose(loaded.beliefs.sum(axis=2), 1, atol=1e-5)


def test_planner_depends_only_on_its_own_glimpses(
    hint_panorama_directory, hint_env_settings, tmp_path
):
    """Changing the labels and every view that it did not take changes nothing."""
    run = egoview.train(hint_panorama_directory, tmp_path, steps=60, **hint_env_settings)
    agent = egoview.load_agent(run)
    world = egoview.open_world(hint_panorama_directory, "test")
    grid = agent.settings.viewpoints
    views = np.stack([world.render([scene] * len(grid), grid, 8) for scene in range(len(world))])
    labels = np.array(world.classes)[world.labels]

    def run_on_views(views, labels):
        return run_episodes(agent, egoview.world_from_arrays(views, labels, grid), "test", starts=1)

    original = run_on_views(views, labels)
    visited_indices = original.scenes[:, None], (original.poses[..., 0] / 45).round().astype(int)
    noise_views = np.random.default_rng(0).integers(256, size=views.shape, dtype=np.uint8)
    assert not np.array_equal(run_on_views(noise_views, labels).beliefs, original.beliefs)
    noise_views[visited_indices] = views[visited_indices]
    modified = run_on_views(noise_views, np.roll(labels, 7))
    np.testing.assert_array_equal(modified.poses, original.poses)
    np.testing.assert_allclose(modified.beliefs, original.beliefs, atol=1e-5)
    assert len(np.unique(np.diff(original.poses[..., 0]) % 360)) > 1


def test_passive_policies_follow_their_definitions(trained_run, hint_panorama_directory):
    world = egoview.open_world(hint_panorama_directory, "val")
    random, no_revisits, sweep, one_view, random_average = (
        run_episodes(egoview.load_agent(trained_run, policy=name), world, "val", glimpses=5)
        for name in ("random", "no-revisits", "sweep", "one-view", "random-average")
    )
    assert min(len(np.unique(path, axis=0)) for path in no_revisits.poses) == 5
    assert min(len(np.unique(path, axis=0)) for path in random.poses) < 5
    sweep_moves = np.diff(sweep.poses, axis=1).reshape(-1, 2) % 360
    assert np.unique(sweep_moves, axis=0).tolist() == [[90, 0]]
    np.testing.assert_allclose(one_view.beliefs, random.beliefs[:, [0] * 5], atol=1e-6)

    images = world.render([random_average.scenes[0]] * 5, random_average.poses[0], 8)
    view_beliefs = classify_views(egoview.load_agent(trained_run), images).softmax(dim=1)
    np.testing.assert_allclose(random_average.beliefs[0, -1], view_beliefs.mean(dim=0), atol=1e-5)


def test_no_revisits_handles_views_off_the_grid(tmp_path):
    """Moves of 30 degrees lead to views that are 22.5 degrees apart."""
    world = egoview.world_from_arrays(np.zeros((8, 16, 8, 8, 3), np.uint8), np.arange(8) % 2)
    run = egoview.train(world, tmp_path, agent="no-revisits", grid="12x1", window="3x1", steps=2)
    azimuths = run_episodes(egoview.load_agent(run), world, "train").poses[..., 0]
    assert (azimuths[:, 2] != azimuths[:, 0]).all()


def test_fixed_path_selects_informative_elevation(column_mean_encoder, tmp_path):
    def render(scenes, poses, size, fov):
        gray_levels = np.where(poses[:, 1] > 0, 250 * (scenes % 2), 128).astype(np.uint8)
        return np.broadcast_to(gray_levels[:, None, None, None], (len(scenes), *size, 3))

    world = egoview.world_from_function(render, np.arange(40) % 2)
    options = {"encoder": column_mean_encoder, "size": 4, "grid": "4x3", "glimpses": 2}
    run = egoview.train(world, tmp_path, agent="fixed-path", steps=60, **options)
    agent = egoview.load_agent(run, encoder=column_mean_encoder)
    elevations = run_episodes(agent, world, "train").poses[..., 1]
    assert (elevations[:, 1] == 30).all()


@pytest.mark.parametrize("name", ["infogain", "equivariant"])
def test_fitted_policy_moves_to_informative_azimuth(
    column_mean_encoder, hint_env_settings, name, tmp_path
):
    """Red and green encode the azimuth, and blue shows the class only at azimuth 0."""

    def render(scenes, poses, size, fov):
        blue = np.where(poses[:, 0] == 0, np.array([100, 120, 160])[scenes % 3], 128)
        angles = np.radians(poses[:, :1] + [0, 90])
        colors = np.c_[127 + 120 * np.sin(angles), blue].astype(np.uint8)
        return np.broadcast_to(colors[:, None, None], (len(scenes), *size, 3))

    world = egoview.world_from_function(render, np.arange(60) % 3)
    run = egoview.train(
        world, tmp_path, agent=name, encoder=column_mean_encoder, steps=60, **hint_env_settings
    )
    agent = egoview.load_agent(run, encoder=column_mean_encoder)
    azimuths = run_episodes(agent, world, "train").poses[..., 0]
    is_one_move_away = np.isin(azimuths[:, 0], [45, 90, 270, 315])
    assert (azimuths[is_one_move_away, 1] == 0).all()


def test_equivariant_uses_motion_model_of_pretrained_encoder(
    hint_panorama_directory, hint_env_settings, tmp_path
):
    data = hint_panorama_directory
    options = {"size": 8, "steps": 4, "batch": 32, "report": False}
    encoder = egoview.pretrain(data, tmp_path / "encoder", method="equiv", **options)
    run = egoview.train(
        data, tmp_path / "agent", agent="equivariant", encoder=encoder, steps=4, **hint_env_settings
    )
    agent, world = egoview.load_agent(run), egoview.open_world(data, "val")
    original_poses = run_episodes(agent, world, "val").poses
    agent.encoder.maps.bias += 10 * torch.randn_like(agent.encoder.maps.bias)
    assert (run_episodes(agent, world, "val").poses != original_poses).any()


def test_mutual_information_equals_divergence_from_product_of_marginals():
    joint = np.random.default_rng(0).dirichlet(np.ones(12), 5).reshape(5, 3, 4)
    independent = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
    expected = entropy(joint.reshape(5, -1), independent.reshape(5, -1), axis=1)
    np.testing.assert_allclose(compute_mutual_information(torch.tensor(joint)), expected)


def test_upper_bounds_match_exhaustive_search(trained_run, hint_panorama_directory):
    assert tuple(UPPER_BOUNDS) == UPPER_BOUND_NAMES
    agent = egoview.load_agent(trained_run)
    world = egoview.open_world(hint_panorama_directory, "val")
    evaluation = run_evaluation(agent, world, "val", bounds=True, glimpses=2)
    (oracle,) = evaluation.episode_results["oracle"]
    (all_views,) = evaluation.episode_results["all-views"]
    episode_count = len(oracle.scenes)
    envs = gym.make_vec(
        "egoview/ObjectRecognition-v0", episode_count, world=world, **asdict(agent.settings)
    )
    is_correct_by_move = []
    for move_index in range(len(agent.moves)):
        observation, _ = envs.reset(options={"scene": oracle.scenes, "pose": oracle.poses[:, 0]})
        _, state = agent.predict(observation)
        observation, *_ = envs.step(np.tile([move_index, 0], (episode_count, 1)))
        actions, _ = agent.predict(observation, state)
        is_correct_by_move.append(actions[:, 1] == oracle.labels)
    np.testing.assert_array_equal(oracle.is_correct[:, 1], np.any(is_correct_by_move, axis=0))

    grid = agent.settings.viewpoints
    for episode in range(0, episode_count, 24):
        images = world.render([all_views.scenes[episode]] * len(grid), grid, 8)
        expected_answer = classify_views(agent, images).log_softmax(1).sum(0).argmax()
        assert all_views.answers[episode].tolist() == [expected_answer] * 2
    policies = evaluation.summarize()["policies"].values()
    assert [policy["bound"] for policy in policies] == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("compute_scores", "message"),
    [
        (lambda mask: torch.zeros(len(mask), 3), r"returned \(3, 3\)"),
        (lambda mask: np.zeros(mask.shape), "returned ndarray"),
        (lambda mask: torch.zeros(mask.shape, device="meta"), "on meta"),
        (lambda mask: torch.full(mask.shape, torch.nan), "NaN"),
        (lambda mask: mask, "returned torch.bool"),
        (lambda mask: mask.long(), "returned torch.int64"),
        (lambda mask: mask.float() @ mask.float(), "it raised"),
    ],
)
def test_train_rejects_invalid_scores_before_writing_output(
    hint_panorama_directory, tmp_path, compute_scores, message
):
    class InvalidPolicy(egoview.Policy):
        def forward(self, memory, belief, moves, mask):
            return compute_scores(mask)

    with pytest.raises(ValueError, match=rf"to float scores \(N, 24\).*{message}"):
        egoview.train(hint_panorama_directory, tmp_path / "run", agent=InvalidPolicy, size=8)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (torch.zeros(()), "got Tensor"),
        ({"term": 0.5}, "got float for 'term'"),
        ({"term": torch.zeros(2)}, r"got shape \(2,\) for 'term'"),
    ],
)
def test_train_rejects_invalid_policy_loss(hint_panorama_directory, tmp_path, terms, message):
    class InvalidLossPolicy(egoview.Policy):
        def forward(self, memory, belief, moves, mask):
            return torch.zeros(mask.shape)

        def loss(self, rollout):
            return terms

    options = {"agent": InvalidLossPolicy, "encoder": "pixels", "size": 8, "steps": 1}
    with pytest.raises(ValueError, match=f"dict of scalar tensors, {message}"):
        egoview.train(hint_panorama_directory, tmp_path, **options)


@pytest.mark.parametrize("scale", [1.0, 1e5, torch.inf])
def test_predict_takes_best_move_at_any_score_scale(trained_run, scale):
    class ScaledPolicy(egoview.Policy):
        def forward(self, memory, belief, moves, mask):
            scores = -(torch.arange(len(moves)) - 7.25).abs().expand(mask.shape)
            return scale * (scores + 0.5 if scale == torch.inf else scores)

    observation = {"image": np.zeros((8, 8, 3), np.uint8), "move": [0, 0], "body": [0, 1]}
    (move_index, _), _ = egoview.load_agent(trained_run, policy=ScaledPolicy).predict(observation)
    assert move_index == 7


def test_predict_ignores_training_mode_and_rejects_nan(trained_run):
    agent = egoview.load_agent(trained_run)
    images = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    observation = {"image": images, "move": np.zeros((4, 2)), "body": [[0, 1]] * 4}
    expected = agent.belief(agent.predict(observation)[1])
    agent.train()
    np.testing.assert_array_equal(agent.belief(agent.predict(observation)[1]), expected)
    assert all(module.training for module in agent.modules())
    with pytest.raises(ValueError, match="NaN"):
        agent.predict(observation | {"move": np.full((4, 2), np.nan)})
