"""The recognition environments, through Gymnasium's interfaces."""

import multiprocessing
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import egoview
from egoview.envs.simulators.episode_visualization import GLIMPSE_COLORS, OVERVIEW_HEIGHT

PANORAMA_ENV_ID = "egoview/PanoramaRecognition-v0"
OBJECT_ENV_ID = "egoview/ObjectRecognition-v0"
ROOM_ENV_ID = "egoview/RoomRecognition-v0"
VIDEO_ENV_ID = "egoview/EgoVideo-v0"


@pytest.fixture(params=["panoramas", "meshes", "views", "rooms"])
def env_spec(request, hint_panorama_directory, view_set_directory, room_world):
    """An environment id and its settings, for each type of world."""
    env_id, settings = {
        "panoramas": (PANORAMA_ENV_ID, {"world": hint_panorama_directory}),
        "meshes": (OBJECT_ENV_ID, {}),
        "views": (OBJECT_ENV_ID, {"world": str(view_set_directory)}),
        "rooms": (ROOM_ENV_ID, {"world": room_world}),
    }[request.param]
    return env_id, {**settings, "size": 16}


@pytest.fixture
def make_panorama_env(hint_panorama_directory):
    defaults = {"world": hint_panorama_directory, "size": 16}
    return lambda **settings: gym.make(PANORAMA_ENV_ID, **defaults | settings)


def find_move_index(env, turn, tilt):
    return env.unwrapped.moves.tolist().index([turn, tilt])


def create_mean_color_encoder():
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


@pytest.mark.parametrize("overrides", [{}, {"history": True, "reward": "each", "size": (9, 14)}])
def test_env_passes_gymnasium_checker(env_spec, overrides):
    env_id, settings = env_spec
    check_env(gym.make(env_id, **settings | overrides, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("overrides", [{}, {"history": True, "glimpses": 2}, {"glimpses": 1}])
def test_vector_env_matches_sync_vector_env(env_spec, mode, overrides):
    env_id, settings = env_spec
    native_envs = gym.make_vec(env_id, 3, autoreset_mode=mode, **settings | overrides)
    sync_envs = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **settings | overrides)
    assert native_envs.observation_space == sync_envs.observation_space
    assert native_envs.action_space == sync_envs.action_space
    assert data_equivalence(native_envs.reset(seed=5), sync_envs.reset(seed=5), exact=True)
    native_envs.action_space.seed(0)
    for step in range(12):
        actions = native_envs.action_space.sample()
        result = native_envs.step(actions)
        assert data_equivalence(result, sync_envs.step(actions), exact=True)
        observation, _, terminated, _, _ = result
        assert observation in native_envs.observation_space
        reset_mask = terminated | np.array([step == 0, False, False])
        if mode is AutoresetMode.DISABLED and reset_mask.any():
            actual, _ = native_envs.reset(options={"reset_mask": reset_mask})
            expected, _ = sync_envs.reset(options={"reset_mask": reset_mask})
            assert data_equivalence(actual, expected, exact=True)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_vector_env_matches_async_vector_env(context):
    world = egoview.open_world("toys", "val")
    native_envs = gym.make_vec(OBJECT_ENV_ID, 2, world=world, size=24)
    world.render(np.arange(100), np.zeros((100, 2)))  # Starts the thread pool before the fork.
    async_envs = gym.make_vec(OBJECT_ENV_ID, 2, "async", {"context": context}, world=world, size=24)
    try:
        assert data_equivalence(async_envs.reset(seed=1), native_envs.reset(seed=1), exact=True)
    finally:
        async_envs.close()


def test_vector_env_supports_gymnasium_wrappers(env_spec):
    env_id, settings = env_spec
    wrappers = gym.wrappers.vector
    envs = gym.make_vec(env_id, 4, **settings)
    envs = wrappers.FlattenObservation(wrappers.FilterObservation(envs, ["move", "body"]))
    envs = wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(envs))
    _, infos = envs.reset(seed=0)
    for _ in range(3):
        observation, *_, infos = envs.step([(0, info["label"]) for info in infos])
    assert observation.shape == (4, 2 + envs.unwrapped.moves.shape[1])
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos] == [(1, 3)] * 4


@pytest.mark.parametrize("initial_pose", [(330, 0), (337.5, 4)])
def test_episode_matches_hand_computed_steps(make_panorama_env, initial_pose):
    env = make_panorama_env()
    world = env.unwrapped.world
    observation, info = env.reset(options={"scene": 30, "pose": initial_pose})
    assert sorted(observation) == ["body", "image", "motion", "move"]
    assert not observation["move"].any() and not observation["motion"].any()
    label, (azimuth, elevation) = info["label"], initial_pose
    expected_steps = [
        ((60, 0), [azimuth - 300, elevation], [60, 0], 2, 0),
        ((-30, 60), [azimuth - 330, 30], [-30, 30 - elevation], 3, 0),
        ((30, -30), [azimuth - 330, 30], [0, 0], 3, 1),
    ]
    for move, pose, executed_move, glimpse_count, is_last in expected_steps:
        action = find_move_index(env, *move), label
        observation, reward, terminated, truncated, info = env.step(action)
        assert (info["pose"].tolist(), observation["move"].tolist()) == (pose, executed_move)
        assert observation["body"].tolist() == [pose[1], glimpse_count]
        assert (reward, terminated) == (is_last, is_last)
        assert truncated is False
        np.testing.assert_array_equal(observation["image"], world.render([30], [pose], 16)[0])
    with pytest.raises(ValueError, match="episode has ended"):
        env.step((0, 0))


def test_reward_each_scores_every_answer(make_panorama_env):
    env = make_panorama_env(reward="each")
    label = env.reset(seed=0)[1]["label"]
    assert [env.step((0, answer % 3))[1] for answer in (label, label + 1, label)] == [1, 0, 1]


def test_limits_restrict_starts_moves_and_action_masks(make_panorama_env):
    env = make_panorama_env(
        azimuth_limits=(-60, 60), elevation_limits=(0, 20), grid=(5, 2), window="3x3"
    )
    assert {env.reset(seed=seed)[1]["pose"][0] for seed in range(60)} == {-60, -30, 0, 30, 60}
    env.reset(options={"pose": (-60, 0)})
    moves, masks = env.unwrapped.moves, env.unwrapped.action_masks()
    assert moves[masks[: len(moves)]].tolist() == [[30, 0], [0, 20], [30, 20]]
    assert masks[len(moves) :].tolist() == [True] * 3
    *_, info = env.step((find_move_index(env, -30, 20), 0))
    assert info["pose"].tolist() == [-60, 20]
    with pytest.raises(ValueError, match="outside the limits"):
        env.reset(options={"pose": (90, 0)})


def test_initial_pose_above_grid_is_kept_and_can_only_descend(make_panorama_env):
    env = make_panorama_env(glimpses=4)
    assert env.reset(options={"pose": (0, 75)})[1]["pose"].tolist() == [0, 75]
    infos = [env.step((find_move_index(env, 30, tilt), 0))[4] for tilt in (30, -30, -30)]
    assert [info["pose"][1] for info in infos] == [75, 45, 15]


def test_history_contains_only_current_episode(make_panorama_env):
    history_env, plain_env = make_panorama_env(history=True), make_panorama_env()
    for seed in (0, 1):
        images = [plain_env.reset(seed=seed)[0]["image"], plain_env.step((3, 0))[0]["image"]]
        assert not history_env.reset(seed=seed)[0]["image"][1:].any()
        history = history_env.step((3, 0))[0]["image"]
        np.testing.assert_array_equal(history, [*images, np.zeros_like(images[0])])
        history_env.step((3, 0))


def test_classifier_answers_from_summed_log_probabilities(make_panorama_env):
    """The classes are blue, green and red, so the mean color in BGR order serves as logits."""
    classifier = egoview.from_function(lambda images: images.mean(axis=(1, 2))[:, ::-1] / 20)
    env, rewards = make_panorama_env(classifier=classifier), []
    assert env.action_space == gym.spaces.Discrete(24)
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        observations = [observation, *(env.step(find_move_index(env, 60, 0))[0] for _ in range(2))]
        images = np.array([observation["image"] for observation in observations])
        logits = torch.tensor(images.mean(axis=(1, 2))[:, ::-1].tolist()) / 20
        expected_belief = logits.log_softmax(dim=1).sum(dim=0).softmax(dim=0)
        np.testing.assert_allclose(observations[-1]["belief"], expected_belief, atol=1e-4)
        rewards.append(env.step(0)[1])
        assert rewards[-1] == (expected_belief.argmax() == info["label"])
    assert 0 < sum(rewards) < 20


def test_encoder_runs_frozen_and_batched_without_modifying_original(hint_panorama_directory):
    batch_sizes = []
    encoder = torch.nn.Sequential(
        torch.nn.BatchNorm2d(3), torch.nn.Dropout(), create_mean_color_encoder()
    )
    encoder.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    initial_state = {name: value.clone() for name, value in encoder.state_dict().items()}
    image_envs = gym.make_vec(PANORAMA_ENV_ID, 50, world=hint_panorama_directory)
    feature_envs = gym.make_vec(PANORAMA_ENV_ID, 50, world=hint_panorama_directory, encoder=encoder)
    for _ in range(2):
        features = feature_envs.reset(seed=0)[0]["features"]
    images = image_envs.reset(seed=0)[0]["image"]
    np.testing.assert_allclose(features, images.mean(axis=(1, 2)) / 255, atol=1e-4)
    assert len(batch_sizes) == 2, "one call to infer the shape, and one batch that is then cached"
    assert all(module.training for module in encoder.modules())
    assert all(parameter.requires_grad for parameter in encoder.parameters())
    for name, value in encoder.state_dict().items():
        assert torch.equal(value, initial_state[name])


@pytest.fixture
def get_first_features(make_panorama_env):
    return lambda encoder: make_panorama_env(encoder=encoder).reset(seed=0)[0]["features"]


def test_feature_cache_is_reused_only_for_same_weights(get_first_features, monkeypatch):
    encoder = egoview.load_encoder("timm:test_resnet", size=32, pretrained=False)
    initial_features = get_first_features(encoder)
    with monkeypatch.context() as patch:
        patch.setattr("egoview.core.training.frozen_encoder.FrozenEncoder.__call__", None)
        np.testing.assert_array_equal(get_first_features(encoder), initial_features)
    with torch.no_grad():
        next(encoder.parameters()).mul_(2)
    assert not np.allclose(get_first_features(encoder), initial_features)


def test_feature_cache_is_invalidated_by_changes_outside_weights(get_first_features):
    encoder = egoview.load_encoder("timm:test_vit", size=32, pretrained=False)
    initial_features = get_first_features(encoder)
    encoder.network.global_pool = "avg"
    assert not np.allclose(get_first_features(encoder), initial_features)
    encoder.network.forward = lambda images: images.new_ones(len(images), len(initial_features))
    assert (get_first_features(encoder) == 1).all()


def test_named_untrained_encoder_has_same_weights_in_every_env(get_first_features):
    np.testing.assert_array_equal(get_first_features("cnn"), get_first_features("cnn"))


def test_forked_worker_runs_encoder_after_torch_threads_started(make_panorama_env):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        env = make_panorama_env(encoder="cnn", size=64)
        worker = multiprocessing.get_context("fork").Process(target=env.reset, daemon=True)
        worker.start()
        worker.join(60)
        worker.kill()
    finally:
        torch.set_num_threads(thread_count)
    assert worker.exitcode == 0


def test_reset_with_seed_list_matches_sync_vector_env(hint_panorama_directory):
    native_envs, sync_envs = (
        gym.make_vec(PANORAMA_ENV_ID, 3, mode, world=hint_panorama_directory, size=8)
        for mode in (None, "sync")
    )
    for seed in ([4, 9, 2], [None, 7, None], 2**63 - 2):
        actual, expected = native_envs.reset(seed=seed), sync_envs.reset(seed=seed)
        assert data_equivalence(actual, expected, exact=True)
    with pytest.raises(ValueError, match="num_envs=3, got length 2"):
        native_envs.reset(seed=[1, 2])


def test_partial_reset_before_first_reset_raises(hint_panorama_directory):
    envs = gym.make_vec(PANORAMA_ENV_ID, 2, world=hint_panorama_directory, size=8)
    with pytest.raises(ValueError, match=r"call reset\(\) first"):
        envs.reset(seed=0, options={"reset_mask": np.array([True, False])})


def test_set_start_scenes_restricts_every_episode(hint_panorama_directory):
    envs = gym.make_vec(PANORAMA_ENV_ID, 20, world=hint_panorama_directory, size=8, glimpses=1)
    envs.simulator.set_start_scenes(np.array([3, 40]))
    assert set(envs.reset(seed=0)[1]["scene"]) == {3, 40}
    for _ in range(2):
        *_, info = envs.step(np.zeros((20, 2), int))
    assert set(info["scene"]) == {3, 40}


@pytest.mark.parametrize("env_id", [OBJECT_ENV_ID, VIDEO_ENV_ID])
def test_num_envs_is_validated_before_world_is_opened(env_id):
    with pytest.raises(ValueError, match="at most 1,048,576"):
        gym.make_vec(env_id, 2**20 + 1, world="nowhere")


@pytest.mark.parametrize("env_id", [PANORAMA_ENV_ID, VIDEO_ENV_ID])
@pytest.mark.parametrize(
    "options",
    [{"scene": -1}, {"scene": [0, 66]}, {"scene": 0.5}, {"pose": (np.nan, 0)}, {"pose": [0] * 3}],
)
def test_reset_rejects_invalid_options(hint_panorama_directory, env_id, options):
    with pytest.raises(egoview.EgoviewError, match=next(iter(options))):
        gym.make_vec(env_id, 2, world=hint_panorama_directory, size=8).reset(options=options)


@pytest.mark.parametrize("settings", [{"fastest": (1e308, 1)}, {"actuation_noise": 1e308}])
def test_make_rejects_magnitudes_that_could_overflow_pose(hint_panorama_directory, settings):
    with pytest.raises(ValueError, match="at most"):
        gym.make(VIDEO_ENV_ID, world=hint_panorama_directory, **settings)


@pytest.mark.parametrize("action", [(24, 0), (-1, 0), (0, 3), (0.5, 0), 1, (0, 0, 0), None])
def test_step_rejects_invalid_action_without_changing_state(make_panorama_env, action):
    env = make_panorama_env().unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="action"):
        env.step(action)
    _, glimpse_count = env.step((0, 0))[0]["body"]
    assert glimpse_count == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"world": None}, "must be a path"),
        ({"glimpses": 0}, "glimpses"),
        ({"grid": "12"}, "grid must be"),
        ({"window": (4, 3)}, "odd"),
        ({"window": "1x1"}, "no move"),
        ({"elevation_limits": (10, 0)}, "low, high"),
        ({"glimses": 3}, "no setting glimses"),
        ({"encoder": np.mean}, "from_function"),
        ({"encoder": torch.nn.Identity()}, r"to \(N, D\)"),
        ({"encoder": torch.nn.BatchNorm2d(3, track_running_stats=False)}, "other images in"),
        ({"classifier": torch.nn.Flatten()}, "3 classes"),
    ],
)
def test_make_rejects_invalid_settings(make_panorama_env, settings, message):
    with pytest.raises(ValueError, match=message):
        make_panorama_env(**settings)


def test_make_rejects_world_with_fewer_than_two_classes(
    make_panorama_env, hint_panorama_directory, tmp_path, write_noise_image
):
    with pytest.raises(egoview.DataError, match="no labels"):
        make_panorama_env(world=hint_panorama_directory / "red")
    write_noise_image(tmp_path / "hall" / "a.png")
    with pytest.raises(egoview.DataError, match="one class, hall"):
        make_panorama_env(world=tmp_path)


def test_make_opens_train_split_of_path(make_panorama_env, hint_panorama_directory):
    train_world = egoview.open_world(hint_panorama_directory, "train")
    assert make_panorama_env().unwrapped.world.names == train_world.names


def test_render_outlines_each_new_glimpse(env_spec):
    env_id, settings = env_spec
    env = gym.make(env_id, **settings, render_mode="rgb_array")
    env.reset(seed=0, options={"pose": np.zeros(len(env.unwrapped.world.pose_names))})
    first_frame = env.render()
    env.step((len(env.unwrapped.moves) - 1, 0))
    second_frame = env.render()
    assert first_frame.shape == second_frame.shape and first_frame.dtype == np.uint8

    def count_second_outline_pixels(frame):
        return (frame[:OVERVIEW_HEIGHT] == GLIMPSE_COLORS[1]).all(axis=2).sum()

    assert count_second_outline_pixels(first_frame) < 5
    assert count_second_outline_pixels(second_frame) > 100


def test_import_and_step_do_not_load_torch():
    script = f"""
import sys, egoview, gymnasium
import egoview.envs.tasks.recognition_options, egoview.envs.video.options
assert not {{"torch", "numba"}} & set(sys.modules)
envs = gymnasium.make_vec("{OBJECT_ENV_ID}", 2, size=16)
envs.reset()
envs.step(envs.action_space.sample())
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
