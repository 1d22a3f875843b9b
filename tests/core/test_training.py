"""The training loop and its budget."""

import time
from contextlib import closing

import pytest
import torch

from egoview.core.errors import TrainingError, UsageError
from egoview.core.training.loop import run_training_loop
from egoview.core.training.metric_logger import MetricLogger, read_metrics
from egoview.core.training.metric_scheduler import MetricScheduler
from egoview.core.training.optimization import Losses, Stage
from egoview.core.training.options import Budget, CommonTrainingOptions


def train_stages(stages, budget, directory):
    with closing(MetricLogger(directory)) as metric_logger:
        run_training_loop(stages, budget, torch.device("cpu"), metric_logger)
    return metric_logger.history


class ScalarRegression(torch.nn.Module):
    """Fits one scalar to a target. It is also the batch sampler, and records the sampled steps."""

    def __init__(self, target, delay_seconds=0):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))
        self.target = target
        self.delay_seconds = delay_seconds
        self.steps = []

    def sample(self, step):
        self.steps.append(step)
        time.sleep(self.delay_seconds)

    def forward(self, batch):
        return Losses({"distance": (self.value - self.target) ** 2}, {})


def test_training_loop_divides_steps_between_stages_and_each_converges(tmp_path):
    first, second = ScalarRegression(1), ScalarRegression(-2)
    stages = [
        Stage("a", first, first, end_progress=0.25, learning_rate=0.1),
        Stage("b", second, second, learning_rate=0.1),
    ]
    assert train_stages(stages, Budget(steps=400), tmp_path).steps == 400
    assert (first.steps, second.steps) == (list(range(100)), list(range(100, 400)))
    assert (first.value.item(), second.value.item()) == pytest.approx((1, -2), abs=0.02)
    assert read_metrics(tmp_path)["b", "distance"][-1] == pytest.approx((400, 0), abs=1e-3)
    assert list(tmp_path.glob("events.out.tfevents.*"))


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_training_loop_takes_exactly_a_tiny_step_budget(tmp_path, steps):
    module = ScalarRegression(1)
    stages = [Stage("a", module, module, end_progress=0.75), Stage("b", module, module)]
    assert train_stages(stages, Budget(steps), tmp_path).steps == len(module.steps) == steps


def test_training_loop_stops_at_minutes_before_steps(tmp_path):
    module = ScalarRegression(1, delay_seconds=0.01)
    history = train_stages([Stage("a", module, module)], Budget(1000, 0.005), tmp_path)
    assert history.seconds >= 0.3
    assert history.steps <= 30


def test_training_loop_stops_on_nan_loss_and_names_the_term(tmp_path):
    module = ScalarRegression(float("nan"))
    with pytest.raises(TrainingError, match=r"distance.*NaN.*by step 1\b"):
        train_stages([Stage("a", module, module)], Budget(10), tmp_path)
    assert module.value == 0


def test_metric_scheduler_averages_and_validates_at_its_intervals():
    scheduler, entries = MetricScheduler(log_count=4, validation_count=2), []
    for step in range(1, 9):
        scheduler.accumulate({"loss": torch.tensor(float(step))})
        if scheduler.is_log_due(step / 8):
            validate = (lambda: {"accuracy": 1}) if scheduler.is_validation_due(step / 8) else None
            entries.append(scheduler.collect_metrics(step / 8, validate))
    assert [entry["loss"] for entry in entries] == [1.5, 3.5, 5.5, 7.5]
    assert ["accuracy" in entry for entry in entries] == [False, True, False, True]


@pytest.mark.parametrize("options_class", [Budget, CommonTrainingOptions])
@pytest.mark.parametrize(
    "limit", [{"steps": 0}, {"steps": 1.5}, {"minutes": -1}, {"minutes": float("nan")}]
)
def test_invalid_budget_is_rejected(options_class, limit):
    with pytest.raises(UsageError, match=next(iter(limit))):
        options_class(**limit)
