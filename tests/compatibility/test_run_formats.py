"""Runs and recordings written by every released format still load and give the same outputs."""

import json
import runpy
import shutil
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

import egoview
from egoview.agents.policies.registry import POLICIES
from egoview.core.training.run_config import RUN_FORMAT
from egoview.representations.objectives.registry import METHODS

FIXTURE_DIRECTORY = Path(__file__).parent
generator = SimpleNamespace(**runpy.run_path(str(FIXTURE_DIRECTORY / "generate_fixtures.py")))
every_format = pytest.mark.parametrize("version", range(1, RUN_FORMAT + 1))


def unpack_fixture(filename, directory):
    """Unpack an archive into `directory`, and return its expected outputs."""
    shutil.unpack_archive(FIXTURE_DIRECTORY / filename, directory)
    return json.loads((directory / "expected.json").read_text())


def assert_outputs_close(actual, expected, description):
    assert actual.keys() == expected.keys(), description
    for name, values in expected.items():
        assert actual[name] == pytest.approx(values, rel=5e-3, abs=5e-3), f"{description}: {name}"


@every_format
def test_stored_pipeline_gives_same_outputs_and_can_be_evaluated(version, tmp_path):
    expected = unpack_fixture(f"format-{version}.zip", tmp_path)
    assert_outputs_close(generator.compute_pipeline_outputs(tmp_path), expected, "pipeline")
    world = egoview.open_world("toys", "test").select(range(20))
    assert egoview.evaluate(tmp_path / "agent", world, starts=1)["scenes"] == 20


@every_format
def test_stored_policies_methods_and_decoders_give_same_outputs(version, tmp_path):
    expected_by_run = unpack_fixture(f"format-{version}-components.tar.xz", tmp_path)
    for name, expected in expected_by_run.items():
        assert_outputs_close(generator.compute_run_outputs(tmp_path / name), expected, name)


def test_fixture_generator_covers_every_policy_and_method():
    assert set(generator.POLICY_NAMES.split()) == set(POLICIES)
    assert set(generator.METHOD_NAMES.split()) == set(METHODS)


def test_glimpse_extractor_keeps_module_path_pickled_in_saved_sb3_models():
    pickled_path = "egoview.agents.sb3.extractor:GlimpseExtractor"
    assert resolve_name(pickled_path) is egoview.GlimpseExtractor
