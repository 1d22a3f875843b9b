"""`agent.live`, which runs an agent on a real camera."""

from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest

import egoview
from egoview.agents.camera_controller import crop_to_fov

pytestmark = pytest.mark.usefixtures("no_reports")


def test_controller_matches_predict_in_the_environment(trained_run, hint_panorama_directory):
    agent = egoview.load_agent(trained_run)
    env = gym.make(
        "egoview/PanoramaRecognition-v0", world=hint_panorama_directory, **asdict(agent.settings)
    )
    camera = agent.live()
    for seed in range(6):
        observation, info = env.reset(seed=seed)
        state = None
        for glimpse_index in range(3):
            action, state = agent.predict(observation, state)
            move, belief, done = camera.step(observation["image"], info["pose"] - [360 * seed, 0])
            np.testing.assert_allclose(belief, agent.belief(state), atol=1e-5)
            assert done == (glimpse_index == 2)
            assert move.tolist() == ([0, 0] if done else agent.moves[action[0]].tolist())
            observation, *_, info = env.step(action)


@pytest.mark.parametrize(("size", "fov"), [((120, 160), 90), ((200, 150), 70), ((90, 160), 110)])
def test_crop_to_fov_matches_direct_render(make_pixel_directions, size, fov):
    panorama = (127 + 127 * make_pixel_directions(512)).astype(np.uint8)
    world = egoview.world_from_arrays(panorama[None], ["a"])
    (frame,) = world.render([0], [(40, 10)], size, fov)
    (expected,) = world.render([0], [(40, 10)], 32, 60)
    assert np.abs(crop_to_fov(frame, fov, (32, 32), 60).astype(int) - expected).max() <= 3


def test_controller_respects_limits_and_confidence_threshold(trained_run):
    agent = egoview.load_agent(trained_run)
    camera = agent.live(glimpses=30, azimuth_limits=(-50, 20), elevation_limits=(0, 10))
    frames = np.random.default_rng(0).integers(256, size=(29, 20, 30, 3), dtype=np.uint8)
    poses = [np.zeros(2)]
    for frame in frames:
        poses.append(poses[-1] + camera.step(frame, poses[-1]).move)
    assert (np.clip(poses, [-50, 0], [20, 10]) == poses).all()
    assert np.diff(poses, axis=0).any(axis=1).all()
    assert agent.live(confidence=1 / 3).step(frames[0], (0, 0)).done


def test_sweep_policy_reverses_at_camera_limits(trained_run):
    agent = egoview.load_agent(trained_run, policy="sweep")
    camera = agent.live(glimpses=9, azimuth_limits=(-90, 90))
    poses = [np.zeros(2)]
    for _ in range(6):
        poses.append(poses[-1] + camera.step(np.zeros((8, 8, 3), np.uint8), poses[-1]).move)
    assert np.array(poses).T.tolist() == [[0, 90, 0, -90, 0, 90, 0], [0] * 7]


@pytest.mark.parametrize(
    ("frame", "pose", "fov", "message"),
    [
        (np.zeros((8, 8, 3)), (0, 0), None, "RGB uint8"),
        (np.zeros((8, 8), np.uint8), (0, 0), None, "RGB uint8"),
        (np.zeros((8, 8, 3), np.uint8), (0, np.nan), None, "finite numbers"),
        (np.zeros((80, 80, 3), np.uint8), (0, 0), 20, "too little"),
    ],
)
def test_controller_rejects_invalid_input(trained_run, frame, pose, fov, message):
    with pytest.raises(ValueError, match=message):
        egoview.load_agent(trained_run).live(fov=fov).step(frame, pose)


def test_compute_moves_matches_observed_moves_of_walking_agent(room_world):
    env = gym.make("egoview/RoomRecognition-v0", world=room_world, size=8, glimpses=20)
    _, info = env.reset(seed=0)
    poses, observed_moves = [info["pose"]], []
    for move_index in np.random.default_rng(0).integers(len(env.unwrapped.moves), size=19):
        observation, *_, info = env.step((move_index, 0))
        poses.append(info["pose"])
        observed_moves.append(observation["move"])
    computed_moves = env.unwrapped.settings.compute_moves(np.array(poses[:-1]), np.array(poses[1:]))
    np.testing.assert_allclose(computed_moves, observed_moves, atol=1e-4)
    assert computed_moves[:, 0].max() > 0.5
