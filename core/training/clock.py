"""The clock that measures training against its budget."""

import time

from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.training.options import Budget


class TrainingClock:
    """Counts optimizer steps and elapsed time.

    Every rank uses rank 0's time, so that all end a stage on the same step. Reading the time is
    therefore a collective operation, which all ranks must call together.

    Attributes:
        budget: The limit against which progress is measured.
        steps: The number of steps taken.
        step_seconds: The elapsed time at the last step.
    """

    def __init__(self, budget: Budget, distributed: DistributedContext = SINGLE_PROCESS) -> None:
        self.budget = budget
        self._distributed = distributed
        self.reset(steps=0, seconds=0.0)

    def reset(self, steps: int, seconds: float) -> None:
        """Continue counting from `steps` and `seconds`."""
        self.steps = steps
        self.step_seconds = seconds
        self._start_time = time.perf_counter() - seconds

    def read_seconds(self) -> float:
        """Return the elapsed time."""
        return self._distributed.run_on_main_process(lambda: time.perf_counter() - self._start_time)

    def read_progress(self) -> float:
        """Return the fraction of the budget that has been used."""
        return self.budget.compute_progress(self.steps, self.read_seconds())

    def count_step(self) -> float:
        """Count one step, and return the fraction of the budget that has been used."""
        self.steps += 1
        self.step_seconds = self.read_seconds()
        return self.budget.compute_progress(self.steps, self.step_seconds)
