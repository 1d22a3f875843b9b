"""An agent: an encoder, a recognizer and a view policy, with Stable-Baselines3's `predict`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from egoview.agents.calibration import Calibration
from egoview.agents.camera_controller import CameraController
from egoview.agents.episode_memory import PATH_LAYOUT, PATH_LENGTH, AgentState, Memory
from egoview.agents.policies.base import Policy
from egoview.core.arrays import Array, to_numpy
from egoview.core.data.class_names import match_classes
from egoview.core.errors import UsageError
from egoview.core.tensors import copy_to_device
from egoview.core.training.frozen_encoder import FrozenEncoder, to_encoder_input, use_eval_mode
from egoview.core.training.run_directory import Run
from egoview.envs.tasks.recognition import BODY_GLIMPSE_COUNT_INDEX, BODY_OBSERVATION_SIZE
from egoview.envs.tasks.recognition_config import RecognitionConfig

MASKED_MOVE_SCORE = -1e4
"""The score of a masked move, relative to the best one. It is finite, to keep gradients finite."""
MAX_ABSOLUTE_SCORE = 1e30
POLICY_CHECK_BATCH_SIZE = 3


class Agent(nn.Module):
    """Chooses the next view, and classifies the scene from the glimpses so far.

    `egoview.load_agent` returns one. M is the number of moves, and A the width of a move.

    Attributes:
        encoder: Maps images (N, 3, H, W) to features (N, `dim`).
        recogniser: Aggregates the features into class logits. The spelling is that of the keys of
            stored weights.
        policy: Scores the next moves.
        classes: The class names, in the order of the answers and beliefs.
        moves: (M, A) the (turn, tilt) in degrees that each move index stands for, preceded by a
            step in meters if the agent walks.
        move_table: `moves` as a float32 tensor on the agent's device.
        settings: The settings of the environment that it was trained in.
        calibration: The temperatures and the confidence threshold that were fitted on val.
        fov: The actual horizontal field of view of its glimpses in degrees, or None if it was
            trained on photographs whose field of view was not given.
        run: The run that it was loaded from or saved to.
    """

    move_table: Tensor

    def __init__(
        self,
        encoder: nn.Module,
        dim: int,
        policy_class: type[Policy],
        classes: Sequence[str],
        settings: RecognitionConfig,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.settings = settings
        self.moves = settings.moves
        self.run: Run | None = None
        self.fov: float | None = settings.fov
        self.dim = dim
        self.calibration = Calibration()
        self.encoder = encoder
        self.recogniser = policy_class.recognizer_class(dim, len(classes), settings)
        self.register_buffer("move_table", torch.tensor(self.moves).float(), persistent=False)
        self.set_random_seed(0)
        self._policy_name = policy_class.__name__
        with self._explain_policy_errors():
            self.policy = policy_class(self.recogniser.memory_size, len(classes), len(self.moves))
            self.policy.setup(encoder, dim, settings)

    @property
    def device(self) -> torch.device:
        """The device of the agent's weights."""
        return self.move_table.device

    @property
    def confidence(self) -> float | None:
        """The class probability at which stopping early lost almost no accuracy on val."""
        return self.calibration.confidence

    def set_random_seed(self, seed: int) -> None:
        """Seed the generator from which `predict` samples moves."""
        self._rng = np.random.default_rng(seed)

    @torch.no_grad()
    def predict(
        self,
        observation: Mapping[str, ArrayLike],
        state: AgentState | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, AgentState]:
        """Return the action for an observation, and the state to pass to the next call.

        Tensors on the agent's device are never copied to the host.

        Args:
            observation: One observation or a batch, with `image` or `features`, `move` and `body`.
            state: What the previous call returned, or None at the start.
            episode_start: (N,) True where the memory is to be reset. It is also reset at the first
                glimpse of every episode.
            deterministic: Take the best move. Otherwise, sample from the softmax of the scores.
            action_masks: (N, M or more) False for the moves to avoid, as `env.action_masks()`
                returns it.

        Returns:
            The action, int64 (N, 2) or (2,), which is a move index and a class index, and the new
            state. The action is a tensor if the observation holds tensors, or else a NumPy array.

        Raises:
            UsageError: The observation or the state does not match the agent, or a score is NaN.
        """
        is_unbatched = np.ndim(observation["body"]) == 1
        uses_tensors = torch.is_tensor(observation["body"])

        def read_batch(key: str) -> Tensor:
            values = self._copy_input(observation[key])
            return values[None] if is_unbatched else values

        body = read_batch("body").float()
        if body.ndim != 2:
            raise UsageError(
                "this agent has its own memory, so the environment must have history=False; "
                f"got an observation whose body has shape {tuple(body.shape)}"
            )
        allowed_moves = None
        if action_masks is not None:
            allowed_moves = self._copy_input(action_masks).bool()[..., : len(self.moves)]
        with use_eval_mode(self):
            if "features" in observation:
                features = read_batch("features")
            else:
                features = self._encode_images(read_batch("image"))
            if features.shape != (len(body), self.dim):
                raise UsageError(
                    f"features must have shape ({self.dim},) for each episode, as from the agent's "
                    f"encoder, got {tuple(features.shape[1:])}"
                )
            is_first_glimpse = body[:, BODY_GLIMPSE_COUNT_INDEX] == 1
            memory = self._restore_memory(state, is_first_glimpse, episode_start)
            memory = self.update_memory(memory, features.float(), read_batch("move").float(), body)
            scores = self.compute_move_log_probabilities(memory, allowed_moves)
        # Tensors are not checked, because reading the result would synchronize a GPU.
        if not uses_tensors and scores.isnan().any():
            raise UsageError(
                f"the policy {self._policy_name} returned NaN, or the observation contains NaN"
            )
        if self.policy.always_samples or not deterministic:
            scores = scores + self._copy_input(self._rng.gumbel(size=scores.shape))
        state = AgentState(memory, is_unbatched, uses_tensors)
        actions = torch.stack([scores.argmax(1), memory.logits.argmax(1)], 1)
        return _convert_output(actions, state), state

    def belief(self, state: AgentState) -> Array:
        """Return the calibrated probability of each of `classes`.

        Args:
            state: What `predict` returned.

        Returns:
            float32 (N, classes), or (classes,) after an observation without a batch axis.
        """
        beliefs = self.calibration.compute_beliefs(state.memory.logits, state.memory.taken)
        return _convert_output(beliefs, state)

    def live(
        self,
        fov: float | None = None,
        *,
        glimpses: int | None = None,
        confidence: float | None = None,
        azimuth_limits: tuple[float, float] | None = None,
        elevation_limits: tuple[float, float] | None = None,
    ) -> CameraController:
        """Return a controller that runs this agent on a real camera, without an environment.

        Args:
            fov: The camera's horizontal field of view in degrees. Frames of any shape are cropped
                to the field of view of training. Without it, a frame's center crop is used as is.
            glimpses: The maximum number of glimpses in an episode. By default, as in training.
            confidence: End an episode once a class has this probability, such as
                `agent.confidence`. By default, episodes take all their glimpses.
            azimuth_limits: The camera's (min, max) pan in degrees. By default, as in training.
            elevation_limits: The camera's (min, max) tilt in degrees. By default, as in training.

        Raises:
            UsageError: An argument is out of range, or `azimuth_limits` is given for an agent
                that walks.
        """
        return CameraController(
            self,
            fov,
            glimpses=glimpses,
            confidence=confidence,
            azimuth_limits=azimuth_limits,
            elevation_limits=elevation_limits,
        )

    def create_frozen_encoder(self, size: tuple[int, int] | None = None) -> FrozenEncoder:
        """Return a copy of the current encoder for batched inference on images of `size`."""
        return FrozenEncoder(
            self.encoder, size or self.settings.size, device=self.device, mixed_precision=True
        )

    def create_initial_memory(self, episode_count: int) -> Memory:
        """Return the memory before the first glimpse. Fields of unknown width have width 1."""
        shapes = dict.fromkeys(Memory._fields, (1,)) | {
            "path": (PATH_LENGTH, PATH_LAYOUT.pose_width),
            "hidden": (self.recogniser.memory_size,),
        }
        return Memory._make(
            self.move_table.new_zeros(episode_count, *shape) for shape in shapes.values()
        )

    def update_memory(self, memory: Memory, features: Tensor, move: Tensor, body: Tensor) -> Memory:
        """Return `memory` after a glimpse with `features`, and its observed `move` and `body`."""
        memory = self.recogniser(memory.record_glimpse(features, move, body))
        memory = memory._replace(notes=memory.notes + self.policy.note(memory))
        return memory._replace(logits=self.policy.answer(memory))

    def compute_move_log_probabilities(
        self, memory: Memory, allowed_moves: Tensor | None = None
    ) -> Tensor:
        """Return the policy's log probability (N, M) of each next move.

        Moves are masked where `allowed_moves` (N, M) is False, and where they would exceed the
        elevation limits, which the agent knows from its observations.
        """
        mask = self.settings.compute_elevation_mask(memory.elevation, self.move_table)
        mask = mask | (not self.policy.obeys_mask)
        if allowed_moves is not None:
            mask = mask & allowed_moves
        is_masked = ~mask
        scores = self.policy.choose(memory, self.move_table, mask).float()
        scores = scores.clamp(-MAX_ABSOLUTE_SCORE, MAX_ABSOLUTE_SCORE)
        # Subtracting the best score first keeps the lower clamp from creating ties with it.
        unmasked_scores = scores.detach().masked_fill(is_masked, -MAX_ABSOLUTE_SCORE)
        best_scores = unmasked_scores.amax(dim=1, keepdim=True)
        scores = (scores - best_scores).clamp_min(MASKED_MOVE_SCORE / 2)
        return scores.masked_fill(is_masked, MASKED_MOVE_SCORE).log_softmax(dim=1)

    def move_and_validate(self, device: torch.device) -> Self:
        """Move the agent to `device` and check its policy, so that an error precedes training.

        Raises:
            UsageError: The policy does not return float scores (N, M) on `device`.
        """
        self.to(device)
        self.recogniser.eval()
        self.policy.eval()
        batch_size = POLICY_CHECK_BATCH_SIZE
        features = self.move_table.new_ones(batch_size, self.dim)
        move = self.move_table.new_zeros(batch_size, self.settings.layout.action_width)
        body = self.move_table.new_zeros(batch_size, BODY_OBSERVATION_SIZE)
        body[:, BODY_GLIMPSE_COUNT_INDEX] = 1
        mask = torch.ones(batch_size, len(self.moves), dtype=torch.bool, device=device)
        with self._explain_policy_errors(), torch.no_grad():
            memory = self.create_initial_memory(batch_size)
            memory = self.update_memory(memory, features, move, body)
            scores = self.policy.choose(memory, self.move_table, mask)
        if not isinstance(scores, Tensor):
            raise self._create_policy_error(f"returned {type(scores).__name__}")
        if scores.shape != mask.shape or scores.device != mask.device:
            raise self._create_policy_error(
                f"returned {tuple(scores.shape)} on {scores.device} for N = {batch_size}"
            )
        if not scores.is_floating_point():
            raise self._create_policy_error(f"returned {scores.dtype}")
        if scores.isnan().any():
            raise self._create_policy_error("returned NaN")
        return self

    @contextmanager
    def _explain_policy_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError, IndexError) as error:
            raise self._create_policy_error(f"raised: {error}") from error

    def _create_policy_error(self, actual_behavior: str) -> UsageError:
        move_count = len(self.moves)
        return UsageError(
            f"the policy {self._policy_name} must be constructed from (memory_size, classes, "
            f"moves), and map memory (N, {self.recogniser.memory_size}), belief "
            f"(N, {len(self.classes)}), moves {self.moves.shape} and mask (N, {move_count}) to "
            f"float scores (N, {move_count}) on their device, but it {actual_behavior}"
        )

    def _copy_input(self, values: ArrayLike) -> Tensor:
        """Return a copy on the agent's device, since the memory outlives the caller's buffer."""
        copied = values.clone() if isinstance(values, Tensor) else np.array(values)
        return copy_to_device(copied, self.device)

    def _encode_images(self, images: Tensor) -> Tensor:
        expected_shape = (*self.settings.size, 3)
        if images.dtype != torch.uint8 or images.shape[1:] != expected_shape:
            raise UsageError(
                f"image must be uint8 of shape {expected_shape}, as in training, got "
                f"{images.dtype} of shape {tuple(images.shape[1:])}. "
                f"Create the environment with size={self.settings.size}."
            )
        return self.encoder(to_encoder_input(images))

    def _restore_memory(
        self, state: AgentState | None, is_first_glimpse: Tensor, episode_start: ArrayLike | None
    ) -> Memory:
        """Return the memory in `state`, reset in the episodes that are starting."""
        episode_count = len(is_first_glimpse)
        if state is None:
            return self.create_initial_memory(episode_count)
        if len(state.memory.taken) != episode_count:
            raise UsageError(
                f"state must hold {episode_count} episodes, as the observation does, "
                f"got {len(state.memory.taken)}"
            )
        reset_mask = is_first_glimpse
        if episode_start is not None:
            reset_mask = reset_mask | self._copy_input(episode_start).bool().flatten()
        return state.memory.reset_episodes(reset_mask)


def _convert_output(batch: Tensor, state: AgentState) -> Array:
    """Return `batch` with the batch axis and the array type that the observation had."""
    output = batch[0] if state.is_unbatched else batch
    return output if state.uses_tensors else to_numpy(output)


class ViewClassifier(nn.Module):
    """Maps images (N, 3, H, W) to an agent's single-view logits, in the order of `classes`."""

    class_indices: Tensor

    def __init__(self, agent: Agent, classes: Sequence[str]) -> None:
        super().__init__()
        self.encoder = agent.encoder
        self.recognizer = agent.recogniser
        self.run = agent.run
        class_indices = torch.tensor(match_classes(agent.classes, classes), device=agent.device)
        self.register_buffer("class_indices", class_indices, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.recognizer.score_view(self.encoder(images))[:, self.class_indices]
