"""Serialization and migration of a run's config, and the comparison of jobs."""

import json
from pathlib import Path

import numpy as np
import pytest

from egoview.core.errors import DataError, UsageError
from egoview.core.serialization import to_json_value
from egoview.core.training.resume import describe_job, require_same_arguments
from egoview.core.training.run_directory import CONFIG_FILENAME, WEIGHTS_FILENAME, Run


def open_run(directory, config):
    (directory / WEIGHTS_FILENAME).touch()
    (directory / CONFIG_FILENAME).write_text(json.dumps({"format": 1, **config}))
    return Run.open(directory)


@pytest.mark.parametrize(("kind", "expected_fov"), [("panoramas", 45), ("views", None)])
def test_run_open_adds_keys_that_old_configs_lack(tmp_path, kind, expected_fov):
    old_config = {
        "agent": "random",
        "encoder": {"name": "pretrained", "network": {"name": "cnn"}},
        "environment": {"fov": 45},
        "data": {"kind": kind},
        "training": {},
    }
    config = open_run(tmp_path, old_config).config
    assert (config["fov"], config["calibration"], config["job"]) == (expected_fov, {}, None)
    assert config["training"] == {"pretraining_seconds": None}
    assert config["encoder"] == {"name": "pretrained", "network": {"name": "cnn"}, "decoder": None}


def test_run_open_rejects_incomplete_config_and_later_format(tmp_path):
    with pytest.raises(DataError, match="is not the configuration of a run"):
        open_run(tmp_path, {})
    with pytest.raises(DataError, match="Upgrade egoview"):
        open_run(tmp_path, {"format": 99})


def test_to_json_value_converts_nested_arrays_sets_and_paths():
    value = {"array": (np.eye(2, dtype=int), np.float32(0.5)), "set": {"b", "a"}, 1: Path("x")}
    assert to_json_value(value) == {"array": [[[1, 0], [0, 1]], 0.5], "set": ["a", "b"], "1": "x"}


def test_describe_job_normalizes_numbers_and_drops_machine_specific_arguments():
    arguments = {"fov": 60.0, "grid": (np.int64(8), 1), "out": "a", "options": {"device": "cpu"}}
    expected = '{"fov": 60, "grid": [8, 1], "options": {}, "data": "hash"}'
    assert json.dumps(describe_job(arguments, "hash")) == expected


def test_require_same_arguments_treats_missing_key_as_none():
    require_same_arguments("run", {"seed": 0}, {"seed": 0, "fps": None})
    with pytest.raises(UsageError, match=r"different seed \(0\), fps \(None\), agent x\."):
        require_same_arguments("run", {"seed": 0}, {"seed": 1, "fps": 10}, also_changed=["agent x"])
