"""`ppo` and `recurrent-ppo`: the networks that Stable-Baselines3 trains, as parts of an agent.

One network returns both the answer and the move scores, so it is the agent's recognizer, and the
policy only reads the scores from its output. Inference does not need Stable-Baselines3.
`agents/training/ppo_loop.py` trains the networks.
"""

import torch
from torch import Tensor, nn

from egoview.agents.episode_memory import Memory
from egoview.agents.policies.base import Policy
from egoview.agents.recognizer import Recognizer
from egoview.core.errors import UsageError
from egoview.core.geometry.pose_layout import PoseLayout
from egoview.envs.tasks.recognition import BODY_ELEVATION_INDEX, BODY_GLIMPSE_COUNT_INDEX
from egoview.envs.tasks.recognition_config import RecognitionConfig

HIDDEN_SIZE = 256


def get_glimpse_encoding_width(feature_dim: int, layout: PoseLayout) -> int:
    """Return the width of the output of `encode_glimpse`."""
    scalar_count = 3  # The features' mean and standard deviation, and the glimpse count.
    return feature_dim + layout.get_encoding_width(extra_angle_count=1) + scalar_count


def encode_glimpse(features: Tensor, move: Tensor, body: Tensor, layout: PoseLayout) -> Tensor:
    """Concatenate a glimpse's `features` (..., D), `move` and `body`, all at roughly unit scale.

    The features are layer-normalized, and followed by the mean and standard deviation that this
    removes.
    """
    variance, mean = torch.var_mean(features, dim=-1, correction=0, keepdim=True)
    std = (variance + 1e-5).sqrt()
    move_encoding = layout.encode_actions(move, body[..., BODY_ELEVATION_INDEX, None])
    pose = torch.cat([move_encoding, body[..., BODY_GLIMPSE_COUNT_INDEX, None].log1p()], dim=-1)
    return torch.cat([(features - mean) / std, mean.asinh(), std.asinh(), 2 * pose], dim=-1)


class PPOActor(Recognizer):
    """An MLP on the concatenation of all glimpses so far, as `history=True` presents them.

    `Memory.hidden` holds the network's state, followed by the move scores. The names of the
    submodules are keys of stored weights.
    """

    has_view_classifier = False

    def __init__(self, feature_dim: int, class_count: int, config: RecognitionConfig) -> None:
        super().__init__(feature_dim, class_count, config)
        self._layout = config.layout
        self._glimpse_count = config.glimpses
        self._output_sizes = [len(config.moves), class_count]
        glimpse_width = get_glimpse_encoding_width(feature_dim, self._layout)
        self._state_size, mlp_input_size = self._build_aggregator(glimpse_width)
        self.memory_size = self._state_size + len(config.moves)
        self.mlp: nn.Module = nn.Sequential(nn.Linear(mlp_input_size, HIDDEN_SIZE), nn.ReLU())
        self.action_net: nn.Module = nn.Linear(HIDDEN_SIZE, sum(self._output_sizes))

    def _build_aggregator(self, glimpse_width: int) -> tuple[int, int]:
        """Create any recurrent layers, and return the widths of the state and the MLP's input."""
        history_width = self._glimpse_count * glimpse_width
        return history_width, history_width

    def _update_state(
        self, state: Tensor, glimpse: Tensor, glimpse_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the state after the encoded `glimpse`, and the MLP's input."""
        history = state.unflatten(1, (self._glimpse_count, -1)).clone()
        glimpse_indices = glimpse_counts.long().clamp(max=self._glimpse_count) - 1
        history[torch.arange(len(state)), glimpse_indices] = glimpse
        return history.flatten(1), history.flatten(1)

    def forward(self, memory: Memory) -> Memory:
        body = torch.stack([memory.elevation, memory.taken], dim=1)
        glimpse = encode_glimpse(memory.features, memory.move, body, self._layout).float()
        state = memory.hidden[:, : self._state_size]
        state, mlp_input = self._update_state(state, glimpse, memory.taken)
        outputs = self.action_net(self.mlp(mlp_input)).float()
        move_scores, logits = outputs.split(self._output_sizes, dim=1)
        return memory._replace(hidden=torch.cat([state, move_scores], dim=1), logits=logits)

    def score_view(self, features: Tensor) -> Tensor:
        raise UsageError("an agent that was trained with PPO has no single-view classifier")


class RecurrentPPOActor(PPOActor):
    """An MLP on the output of an LSTM, whose hidden and cell states are the network's state."""

    def _build_aggregator(self, glimpse_width: int) -> tuple[int, int]:
        self.lstm = nn.LSTM(glimpse_width, HIDDEN_SIZE)
        return 2 * HIDDEN_SIZE, HIDDEN_SIZE

    def _update_state(
        self, state: Tensor, glimpse: Tensor, glimpse_counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden, cell = (half.contiguous() for half in state[None].chunk(2, dim=2))
        output, next_state = self.lstm(glimpse[None], (hidden, cell))
        return torch.cat(next_state, dim=2)[0].float(), output[0]


class PPOPolicy(Policy):
    """`ppo`. As in its training, a move beyond the elevation limits is allowed, and shortened."""

    obeys_mask = False
    recognizer_class = PPOActor

    def forward(self, memory: Tensor, belief: Tensor, moves: Tensor, mask: Tensor) -> Tensor:
        return memory[:, -len(moves) :]


class RecurrentPPOPolicy(PPOPolicy):
    """`recurrent-ppo`."""

    recognizer_class = RecurrentPPOActor
