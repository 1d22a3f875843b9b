"""Device selection, tensor observations, and out-of-memory errors."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import egoview
from egoview.core.errors import UsageError
from egoview.core.runtime.devices import select_device
from egoview.core.training.frozen_encoder import FrozenEncoder

ENV_ID = "egoview/ObjectRecognition-v0"


def test_select_device_resolves_auto_and_rejects_unusable_devices():
    assert select_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    for name in ("cuda:99", "abacus"):
        with pytest.raises(UsageError, match="cannot be used"):
            select_device(name)


def test_vector_env_on_cpu_device_matches_numpy_env(hint_panorama_directory):
    numpy_envs, torch_envs = (
        gym.make_vec(ENV_ID, 3, world=hint_panorama_directory, size=8, device=device)
        for device in (None, "cpu")
    )
    numpy_envs.reset(seed=0)
    torch_envs.reset(seed=0)
    for _ in range(5):
        actions = numpy_envs.action_space.sample()
        actual, expected = torch_envs.step(torch.tensor(actions)), numpy_envs.step(actions)
        assert torch.equal(actual[0]["image"], torch.tensor(expected[0]["image"]))
        np.testing.assert_equal([tensor.numpy() for tensor in actual[1:4]], expected[1:4])


def test_unsupported_device_argument_raises_with_advice(hint_panorama_directory):
    with pytest.raises(egoview.EgoviewError, match="cannot be used"):
        egoview.open_world(hint_panorama_directory, device="cuda:99")
    with pytest.raises(egoview.EgoviewError, match="make_vec"):
        gym.make(ENV_ID, world=hint_panorama_directory, device="cpu")
    with pytest.raises(egoview.EgoviewError, match="to the algorithm"):
        egoview.make_sb3_env(ENV_ID, world=hint_panorama_directory, device="cpu")


def test_out_of_memory_error_names_setting_to_lower(
    hint_panorama_directory, trained_run, tmp_path, monkeypatch
):
    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError(
            "CUDA out of memory. Tried to allocate 9 GiB. GPU 0 has 1 GiB."
        )

    dataset = hint_panorama_directory
    envs = gym.make_vec(ENV_ID, 2, world=dataset, encoder="pixels", size=8, device="cpu")
    monkeypatch.setattr(FrozenEncoder, "__call__", raise_out_of_memory)
    monkeypatch.setattr(torch.Tensor, "backward", raise_out_of_memory)
    for function, setting in (
        (envs.reset, "num_envs"),
        (lambda: egoview.train(dataset, tmp_path / "a", steps=2, size=8), "batch="),
        (lambda: egoview.pretrain(dataset, tmp_path / "b", steps=2, size=8), "batch="),
        (lambda: egoview.evaluate(trained_run), "size"),
        (lambda: egoview.probe("pixels", dataset, size=8), "size="),
    ):
        with pytest.raises(torch.OutOfMemoryError, match=f"Lower .*{setting}.*9 GiB") as exc_info:
            function()
        assert isinstance(exc_info.value, egoview.EgoviewError)
