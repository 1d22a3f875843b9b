"""Averaging of training metrics, and the schedule of logging and validation."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.training.optimization import ValidationFunction


class MetricScheduler:
    """Accumulates each step's metrics, and decides when to log their means and when to validate.

    Both intervals are fractions of the budget, so they apply to steps and to minutes alike.

    Args:
        log_count: The number of evenly spaced log entries in a whole run.
        validation_count: The number of evenly spaced validations, each part of a log entry.
        distributed: The ranks across which metrics are averaged.

    Attributes:
        last_log_progress: The fraction of the budget used at the last log entry.
        last_validation_progress: The same, at the last validation.
    """

    def __init__(
        self,
        log_count: int,
        validation_count: int,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self._log_count = log_count
        self._validation_count = validation_count
        self._distributed = distributed
        self._pending_values: dict[str, list[Tensor]] = defaultdict(list)
        self.last_log_progress = 0.0
        self.last_validation_progress = 0.0

    def accumulate(self, metrics: Mapping[str, Tensor]) -> None:
        """Store one step's scalar metrics, without synchronizing with their device."""
        for name, value in metrics.items():
            self._pending_values[name].append(value)

    def is_log_due(self, progress: float) -> bool:
        return int(progress * self._log_count) > int(self.last_log_progress * self._log_count)

    def is_validation_due(self, progress: float) -> bool:
        count = self._validation_count
        return int(progress * count) > int(self.last_validation_progress * count)

    def collect_metrics(
        self, progress: float, validate: ValidationFunction | None
    ) -> dict[str, float]:
        """Return the means since the last call, with the results of `validate` if it is given."""
        self.last_log_progress = progress
        rank_means = {
            name: torch.stack(values).mean().item() for name, values in self._pending_values.items()
        }
        self._pending_values.clear()
        metrics = self._distributed.average_across_ranks(rank_means)
        if validate:
            self.last_validation_progress = progress
            with torch.no_grad():
                metrics |= validate()
        return metrics
