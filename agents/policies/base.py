"""The `Policy` base class, and the types that its hooks receive.

In shapes, N is the number of episodes, T the number of glimpses, M the number of moves, C the
number of classes, D the number of encoder features, and A the width of a move: (turn, tilt) in
degrees, preceded by a step in meters if the agent walks.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.agents.recognizer import GRURecognizer, Recognizer
from egoview.envs.tasks.recognition_config import RecognitionConfig

REVISIT_PENALTY = 100.0
"""Subtracted from the score of a move to a visited pose, so that it wins only if all moves are."""


class MoveOutcomes(NamedTuple):
    """The results of making each of K alternative moves at one step of N episodes.

    K is M if the features of all views are cached. Otherwise each view has to be rendered and
    encoded, and at most 6 moves are sampled from the policy, without replacement.

    Attributes:
        choices: int64 (N, K) the indices of the moves.
        memory: The memory after each move, without gradients, in N * K rows. Row `n * K + k` is
            episode `n` after move `choices[n, k]`.
    """

    choices: Tensor
    memory: Memory


class Rollout(NamedTuple):
    """A batch of N training episodes of T glimpses, and so of T - 1 moves.

    Gradients flow through `memories`, `logits`, `log_probabilities` and `steps`.

    Attributes:
        memories: (T, N, memory_size) the aggregator's hidden state after each glimpse.
        logits: (T, N, C) the class logits after each glimpse.
        moves: (T - 1, N, A) the moves that were chosen.
        log_probabilities: (T - 1, N, M) the policy's log probability of every move at each step.
        choices: int64 (T - 1, N) the index of each chosen move.
        labels: int64 (N,) the true classes.
        tries: The number of consecutive episodes that share a scene and an initial pose, for use
            as each other's baseline. It is 1 if the policy has `tries_every_move`, and otherwise 4.
        steps: The full `Memory` after each of the T glimpses.
        outcomes: The `MoveOutcomes` of each of the T - 1 steps. It is empty unless the policy has
            `tries_every_move`.
    """

    memories: Tensor
    logits: Tensor
    moves: Tensor
    log_probabilities: Tensor
    choices: Tensor
    labels: Tensor
    tries: int
    steps: Sequence[Memory] = ()
    outcomes: Sequence[MoveOutcomes] = ()


class TrainingViews(NamedTuple):
    """N single views of the train split.

    Attributes:
        features: (N, D) the encoder's output.
        labels: int64 (N,) the true classes.
        angles: (N, 2) the azimuth and the elevation in degrees.
        around: (N, M, D) the features of the view after each move, or None if not requested.
    """

    features: Tensor
    labels: Tensor
    angles: Tensor
    around: Tensor | None


class PolicyFitContext(Protocol):
    """The data and the validation score that `Policy.fit` can use.

    Attributes:
        move_names: The world's name for each of the A columns of a move.
        frozen: Whether the encoder was frozen, and so still has the weights that it was given with.
    """

    move_names: Sequence[str]
    frozen: bool

    def views(self, count: int, around: bool = False) -> TrainingViews:
        """Return random views of the train split, with every class equally likely.

        Args:
            count: The number of views. Without `around`, fewer are returned if that many would
                take too much memory or too long to render.
            around: Also return the features of the view after each move.
        """

    def score(self) -> float:
        """Return the agent's mean final probability of the true class, with the policy as it is.

        The episodes are on val, or on train if there is no val split. Every call uses the same
        initial states, so scores are comparable.
        """


class Policy(nn.Module):
    """Base class of next-best-view policies, which score the moves that an agent can make next.

    A subclass implements `forward`, or `choose` if it needs more of the memory. The other hooks
    are optional. They are called in this order:

    1. The constructor and `setup`, whenever an agent is created or loaded.
    2. After every glimpse, `note`, then `answer`, and then `choose`, which calls `forward`.
    3. In training, `loss`, once for each batch of episodes.
    4. After training, `fit`.

    In training, a move is sampled from the softmax of the scores. In evaluation, the move with the
    highest score is taken. Parameters and persistent buffers are saved with the run.

    In shapes, N is the number of episodes, M of moves and C of classes. A is the width of a move:
    (turn, tilt) in degrees, preceded by a step in meters if the agent walks.

    Args:
        memory_size: The width of the aggregator's hidden state.
        classes: C, the number of classes.
        moves: M, the number of moves.

    Attributes:
        always_samples: Sample a move in evaluation too, even with `deterministic=True`.
        shares_recogniser: Use the encoder and the recognizer that are trained with random moves.
            `loss` is then never called, and the policy can learn only in `fit`.
        tries_every_move: In training, also simulate the moves that were not chosen, and give their
            results to `loss` as `rollout.outcomes`.
        focuses: Train the encoder mostly on the viewpoints from which classification is easiest,
            which are those that a good policy moves to.
        obeys_mask: Never take a move that would exceed the elevation limits. If False, such a move
            can be chosen, and the environment shortens it.
        recognizer_class: The class of the module that aggregates glimpses into `Memory.logits`.
    """

    always_samples = False
    shares_recogniser = False
    tries_every_move = False
    focuses = False
    obeys_mask = True
    recognizer_class: ClassVar[type[Recognizer]] = GRURecognizer

    def __init__(self, memory_size: int, classes: int, moves: int) -> None:
        super().__init__()

    def setup(self, encoder: nn.Module, dim: int, settings: RecognitionConfig) -> None:
        """Create the layers and buffers that depend on the encoder or on the environment.

        Args:
            encoder: The agent's encoder.
            dim: The number of features that it returns.
            settings: The environment's settings, with the `moves` (M, A) and `viewpoints` (V, 2).
        """

    def forward(self, memory: Tensor, belief: Tensor, moves: Tensor, mask: Tensor) -> Tensor:
        """Return float scores (N, M) for the next move. They can have any scale, but no NaN.

        Args:
            memory: (N, memory_size) the aggregator's hidden state.
            belief: (N, C) the current class probabilities.
            moves: (M, A) the move that each index stands for.
            mask: bool (N, M), True for the possible moves. The others' scores are ignored.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must implement forward(memory, belief, moves, mask) or "
            "choose(memory, moves, mask)"
        )

    def choose(self, memory: Memory, moves: Tensor, mask: Tensor) -> Tensor:
        """Return float scores (N, M) for the next move from the full memory.

        Override it, in place of `forward`, to read fields such as `features`, `path` or `notes`.

        Args:
            memory: The state after the latest glimpse.
            moves: (M, A) the move that each index stands for.
            mask: bool (N, M), True for the possible moves. The others' scores are ignored.
        """
        return self(memory.hidden, memory.logits.softmax(dim=1), moves, mask)

    def note(self, memory: Memory) -> Tensor | float:
        """Return the values (N, K) to add to `memory.notes` for the latest glimpse.

        `notes` is the policy's own running sum, of any width K. It is reset with each episode.

        Args:
            memory: The state with the latest glimpse in every field but `notes`.
        """
        return 0.0

    def answer(self, memory: Memory) -> Tensor:
        """Return the class logits (N, C) that the agent answers with. They replace `memory.logits`.

        Args:
            memory: The state after the latest glimpse, with the recognizer's `logits`.
        """
        return memory.logits

    def loss(self, rollout: Rollout) -> dict[str, Tensor]:
        """Return scalar loss terms by name. They are logged, and added to the classification loss.

        Args:
            rollout: A batch of episodes whose moves were sampled from this policy.
        """
        return {}

    def fit(self, practice: PolicyFitContext) -> None:
        """Fill the policy's buffers after training, in closed form or by search.

        It runs once, in evaluation mode and without gradients, before calibration.

        Args:
            practice: Provides training views and the validation score.
        """
