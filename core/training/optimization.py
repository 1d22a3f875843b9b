"""A training stage and its optimizer step: parameter groups, learning-rate schedule, precision."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from egoview.core.errors import TrainingError
from egoview.core.runtime import cuda_graphs
from egoview.core.runtime.devices import supports_fused_optimizers, use_mixed_precision
from egoview.core.runtime.distributed import SINGLE_PROCESS, DistributedContext
from egoview.core.training.muon import Muon, is_muon_parameter

WARMUP_FRACTION = 0.05
LABEL_SMOOTHING = 0.1
MAX_GRADIENT_NORM = 5.0
MUON_LEARNING_RATE_FACTOR = 7.0
"""Muon's learning rate, as a multiple of AdamW's."""
MAX_QUEUED_STEPS = 4
"""How many steps the host may run ahead of a GPU. More would make the clock inaccurate."""

ValidationFunction = Callable[[], Mapping[str, float]]
OptimizerState = dict[int, dict[str, Any]]
"""The "state" entry of an optimizer's state dict."""


class Losses(NamedTuple):
    """The scalars that a stage's module returns. `terms` sum to the loss; `metrics` are logged."""

    terms: Mapping[str, Tensor]
    metrics: Mapping[str, Tensor]


class BatchSampler(Protocol):
    def sample(self, step: int) -> Any:
        """Return the batch for `step`. It must depend on no other state, so that runs resume."""


@dataclass(frozen=True)
class Stage:
    """A phase of a run, with its own optimizers and learning-rate schedule.

    Attributes:
        name: The name in logs and checkpoints.
        module: Its `forward(batch)` returns `Losses`.
        sampler: Provides the batches.
        end_progress: The fraction of the run's budget at which the stage ends.
        learning_rate: The peak learning rate.
        weight_decay: Applies to parameters of more than one dimension.
        learning_rate_factors: Multipliers of the learning rate for submodules.
        validate: Returns metrics on held-out data. It runs in evaluation mode.
        after_step: Called after every optimizer step, without gradients.
        muon_module: A submodule whose large matrices use Muon. All other parameters use AdamW.
        is_on_device: Whether a step needs nothing from the host, so that a CUDA graph can replay
            it. The sampler must then also accept the step as a tensor.
    """

    name: str
    module: nn.Module
    sampler: BatchSampler
    end_progress: float = 1.0
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    learning_rate_factors: Mapping[nn.Module, float] = field(default_factory=dict)
    validate: ValidationFunction | None = None
    after_step: Callable[[], None] | None = None
    muon_module: nn.Module | None = None
    is_on_device: bool = False


def compute_learning_rate_factor(progress: float) -> float:
    """Return the schedule's value at a fraction of a stage: linear warm-up times cosine decay."""
    warmup_factor = min(1.0, 0.1 + progress / WARMUP_FRACTION)
    return warmup_factor * (1 + math.cos(math.pi * min(progress, 1))) / 2


def restore_optimizer_state(optimizer: torch.optim.Optimizer, state: OptimizerState) -> None:
    """Load the per-parameter state. The hyperparameters are kept, as they depend on the device."""
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _create_optimizers(
    stage: Stage, device: torch.device, capturable: bool
) -> list[torch.optim.Optimizer]:
    """Return AdamW, and Muon if any parameter uses it. Each group has a "peak_lr"."""
    factor_by_parameter = {
        parameter: factor
        for submodule, factor in stage.learning_rate_factors.items()
        for parameter in submodule.parameters()
    }
    muon_candidates = stage.muon_module.parameters() if stage.muon_module else ()
    muon_parameters = set(filter(is_muon_parameter, muon_candidates))
    parameters_by_settings = defaultdict(list)
    for parameter in stage.module.parameters():
        if parameter.requires_grad:
            factor = factor_by_parameter.get(parameter, 1.0)
            settings = parameter in muon_parameters, factor, parameter.ndim > 1
            parameters_by_settings[settings].append(parameter)

    adam_groups: list[dict[str, Any]] = []
    muon_groups: list[dict[str, Any]] = []
    for (uses_muon, factor, has_weight_decay), parameters in parameters_by_settings.items():
        base_rate = stage.learning_rate * (MUON_LEARNING_RATE_FACTOR if uses_muon else 1)
        group = {
            "params": parameters,
            "peak_lr": base_rate * factor,
            "weight_decay": stage.weight_decay if has_weight_decay else 0.0,
            "lr": torch.zeros((), device=device) if capturable else 0.0,
        }
        (muon_groups if uses_muon else adam_groups).append(group)
    fused = supports_fused_optimizers(device)
    adam = torch.optim.AdamW(adam_groups, fused=fused, capturable=capturable)
    return [adam, Muon(muon_groups)] if muon_groups else [adam]


class StageOptimizer:
    """Runs a stage's optimizer steps. On a GPU, only `check_finite` reads a result back.

    Args:
        stage: The stage to train.
        device: The device to which its module is moved.
        optimizer_states: An earlier result of `get_optimizer_states`, from which to continue.
        distributed: The processes across which gradients are averaged.

    Attributes:
        graph_runner: Replays the step as a CUDA graph, or is None if the step cannot be captured.
    """

    def __init__(
        self,
        stage: Stage,
        device: torch.device,
        optimizer_states: Sequence[OptimizerState] = (),
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self._stage = stage
        self._device = device
        use_cuda_graph = (
            stage.is_on_device
            and not distributed.is_distributed
            and cuda_graphs.supports_cuda_graphs(device)
            and cuda_graphs.is_capturable(stage.module)
        )
        stage.module.to(device).train()
        self._optimizers = _create_optimizers(stage, device, capturable=use_cuda_graph)
        for optimizer, state in zip(self._optimizers, optimizer_states, strict=False):
            restore_optimizer_state(optimizer, state)
        self._groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        self._parameters = [parameter for group in self._groups for parameter in group["params"]]
        self._wrapped_module = distributed.wrap_ddp(stage.module)
        self._step_tensor = torch.zeros((), dtype=torch.int64, device=device)
        self.graph_runner: cuda_graphs.CudaGraphRunner[tuple[list[str], Tensor]] | None = None
        if use_cuda_graph:
            update_weights = partial(self._update_weights, self._step_tensor)
            self.graph_runner = cuda_graphs.CudaGraphRunner(update_weights, device)
        self._step_events: deque[Any] = deque(maxlen=MAX_QUEUED_STEPS)
        self._step_count = 0
        self._last_terms: Mapping[str, Tensor] = {}
        self._last_loss_plus_norm: Tensor | None = None

    def run_step(self, step: int, stage_progress: float) -> dict[str, Tensor]:
        """Update the weights once, and return the loss, its terms and the metrics as scalars.

        Args:
            step: The index of the step in the whole run, which selects the batch.
            stage_progress: The completed fraction of the stage, which sets the learning rate.
        """
        if not self._stage.module.training:
            self._stage.module.train()
        self._step_count = step + 1
        schedule_factor = compute_learning_rate_factor(stage_progress)
        if self.graph_runner:
            self._step_tensor.fill_(step)
            for group in self._groups:
                group["lr"].fill_(group["peak_lr"] * schedule_factor)
            names, values = self.graph_runner()
        else:
            for group in self._groups:
                group["lr"] = group["peak_lr"] * schedule_factor
            names, values = self._update_weights(step)
        if self._device.type == "cuda":
            self._step_events.append(torch.cuda.current_stream(self._device).record_event())
            if len(self._step_events) == MAX_QUEUED_STEPS:
                self._step_events[0].synchronize()
        return dict(zip(names, values.clone().unbind(), strict=True))

    def get_optimizer_states(self) -> list[OptimizerState]:
        return [optimizer.state_dict()["state"] for optimizer in self._optimizers]

    def _update_weights(self, step: Any) -> tuple[list[str], Tensor]:
        """Return the metric names and values (M,). Under a CUDA graph, `step` is a tensor."""
        stage, device = self._stage, self._device
        with use_mixed_precision(device):
            terms, metrics = self._wrapped_module(stage.sampler.sample(step))
        loss = torch.stack([term.float() for term in terms.values()]).sum()
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        # On a GPU, the comparison would synchronize and so cost more than clipping.
        if device.type != "cpu" or norm > MAX_GRADIENT_NORM:
            nn.utils.clip_grads_with_norm_(self._parameters, MAX_GRADIENT_NORM, norm)
        self._last_terms = {name: term.detach() for name, term in terms.items()}
        self._last_loss_plus_norm = loss.detach() + norm
        if device.type == "cpu":
            self.check_finite()
        with use_mixed_precision(device):
            for optimizer in self._optimizers:
                optimizer.step()
        if stage.after_step:
            with torch.no_grad():
                stage.after_step()
        values = {"loss": loss, **terms, **metrics}
        return list(values), torch.stack([value.detach().float() for value in values.values()])

    def check_finite(self) -> None:
        """Raise `TrainingError` if the last step's loss or gradient was NaN or infinite.

        Checking occasionally suffices, because every step after a non-finite one is non-finite.
        """
        if self._last_loss_plus_norm is None or self._last_loss_plus_norm.isfinite():
            return
        invalid_terms = [name for name, term in self._last_terms.items() if not term.isfinite()]
        quantity = f"the loss ({', '.join(invalid_terms)})" if invalid_terms else "the gradient"
        raise TrainingError(
            f"{quantity} became NaN or infinite by step {self._step_count}, so training stopped. "
            "Check that the encoder returns finite features, or lower the learning rate."
        )
