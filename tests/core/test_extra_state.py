"""What `get_extra_state` returns, in checkpoints and in finished runs."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

import egoview
from egoview.core.training.checkpoints import (
    CHECKPOINT_FILENAME,
    CheckpointManager,
    read_checkpoint,
)


class StatefulEncoder(nn.Sequential):
    def __init__(self, state=None):
        super().__init__(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4))
        self.state = state

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        self.state = state


def save_checkpoint(directory, state):
    CheckpointManager(directory, {}, 1).save(nn.Sequential(StatefulEncoder(state)), {"stage": "a"})


@pytest.mark.parametrize(
    "state",
    [
        np.float64(0.1),
        np.arange(6, dtype=">u2").reshape(2, 3).T,
        {np.int64(1): (np.True_, [np.array(["a"]), np.array(2.0)]), "b": torch.ones(2)},
        np.random.default_rng(0).bit_generator.state,
        np.random.RandomState(0).get_state(),
        [None, float("inf"), b"", {1}, Counter("aab"), torch.Size([2]), torch.float16, 1j],
    ],
)
def test_checkpoint_restores_extra_state_with_its_types(tmp_path, state):
    save_checkpoint(tmp_path, state)
    job, resume_state = read_checkpoint(tmp_path / CHECKPOINT_FILENAME)
    module = nn.Sequential(StatefulEncoder())
    CheckpointManager(tmp_path, job, 1, resume_state).restore("a", module)
    assert repr(module[0].state) == repr(state)


@pytest.mark.parametrize("value", [np.random.default_rng(0), np.array([None]), len])
def test_checkpoint_refuses_unsupported_extra_state_by_name(tmp_path, value):
    with pytest.raises(egoview.EgoviewError, match=r"0\._extra_state\['a'\]\[1\] is a"):
        save_checkpoint(tmp_path, {"a": [0, value]})
    assert not list(tmp_path.iterdir())


def test_run_restores_extra_state_of_encoder(hint_panorama_directory, tmp_path):
    encoder = StatefulEncoder({"count": np.int32(3)})
    run = egoview.train(hint_panorama_directory, tmp_path, encoder=encoder, steps=2)
    assert repr(egoview.load_encoder(run, network=StatefulEncoder()).state) == repr(encoder.state)
