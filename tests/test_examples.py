"""Each example runs as written, with fewer training steps and a smaller dataset."""

import re
import runpy
from pathlib import Path

import pytest

import egoview
from egoview.core.training.metric_logger import read_metrics

pytestmark = pytest.mark.usefixtures("no_reports")
EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples"
EXPECTED_ROWS = {
    "own_encoder": ["planner on Pooled", "planner on cnn"],
    "own_features": ["agent"],
    "own_policy": ["Imitate", "Level", "random"],
    "own_world": ["function", "arrays"],
    "pan_tilt": ["live"],
    "with_sb3": ["PPO", "MaskablePPO"],
}


def test_every_example_has_a_test():
    example_names = {path.stem for path in EXAMPLE_DIRECTORY.glob("*.py")}
    assert example_names == {*EXPECTED_ROWS, "own_loop", "own_objective"}


@pytest.mark.parametrize("name", EXPECTED_ROWS)
def test_example_prints_accuracies(name, hint_panorama_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = (EXAMPLE_DIRECTORY / f"{name}.py").read_text()
    code = code.replace('"toys"', repr(str(hint_panorama_directory)))
    code = re.sub(r"count=\d+", "count=40", re.sub(r"steps=\d+", "steps=4", code))
    exec(code, {"__name__": "__main__"})
    rows = re.findall(r"^([\w ]+).*: [\d.]+%$", capsys.readouterr().out, re.M)
    assert rows == EXPECTED_ROWS[name]


def test_example_policy_learns_to_follow_hints(
    hint_panorama_directory, column_mean_encoder, hint_env_settings, tmp_path
):
    policy = f"{EXAMPLE_DIRECTORY}/own_policy.py:Imitate"
    options = {"agent": policy, "encoder": column_mean_encoder, "steps": 200}
    run = egoview.train(hint_panorama_directory, tmp_path, **options, **hint_env_settings)
    agent = egoview.load_agent(run, policy=policy, encoder=column_mean_encoder)
    assert egoview.evaluate(agent)["policies"]["agent"]["accuracy"][-1] > 0.85


def test_example_loop_visits_three_distinct_poses(tmp_path, monkeypatch, capsys):
    egoview.train(egoview.open_world("toys").select(range(0, 3000, 30)), tmp_path, steps=2)
    monkeypatch.setattr("sys.argv", ["own_loop.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLE_DIRECTORY / "own_loop.py"))
    assert len(set(re.findall(r"at \[(.*?)\]", capsys.readouterr().out))) == 3


def test_example_objective_reduces_its_loss(hint_panorama_directory, tmp_path):
    method = f"{EXAMPLE_DIRECTORY}/own_objective.py:Anticipate"
    options = {"steps": 40, "size": 8, "batch": 32, "report": False}
    egoview.pretrain(hint_panorama_directory, tmp_path, method=method, **options)
    losses = [value for _, value in read_metrics(tmp_path)["pretraining", "prediction"]]
    assert losses[-1] < 0.7 * losses[0]
