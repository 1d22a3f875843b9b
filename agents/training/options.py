"""The options of `egoview.train`. Importing this loads no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from egoview.core.training.options import CommonTrainingOptions
from egoview.core.validation import validate_choice, validate_int, validate_positive_float
from egoview.envs.tasks.recognition_options import RecognitionOptions

if TYPE_CHECKING:
    from egoview.agents.policies.registry import PolicyLike
    from egoview.representations.loading import EncoderLike

RECIPES = ("staged", "end-to-end")
DEFAULT_BATCH_SIZE = 256
MIN_BATCH_SIZE = 8
MAX_BATCH_SIZE = 2**16


@dataclass(frozen=True, kw_only=True)
class TrainOptions(CommonTrainingOptions, RecognitionOptions):
    """Options for training an agent.

    Attributes:
        agent: The next-best-view policy: planner, lookahead, lookahead-off, infogain, equivariant,
            fixed-path, sweep, no-revisits, random, random-average, one-view, ppo, recurrent-ppo,
            or my_file.py:MyPolicy.
        encoder: The image encoder: cnn, mlp, lenet, alexnet, vit, pixels, color-histogram,
            color-invariant, hog, gabor, timm:NAME, torchvision:NAME, my_file.py:MyNet, or a run
            directory.
        finetune: Which layers of the encoder to train: none, all, or the number of last layers.
            By default a pretrained encoder is frozen.
        recipe: "staged" trains the encoder on single views, and then the recognizer and the policy
            on episodes. "end-to-end" trains all three together on episodes.
        mirror: Flip half of the single views horizontally. Disable it if left and right
            distinguish classes.
        light_jitter: Exposure augmentation: each glimpse's brightness is scaled by up to e to this
            power, with a smaller color shift. 0.5 suits a real camera.
        pose_jitter: Pose augmentation: the maximum error, in degrees, of each glimpse's direction
            and of its reported pose.
        scenes_per_class: Few-shot training: use only this many labeled scenes of each class,
            sampled with the seed.
        batch: The batch size of each process, in single views, by default 256. A batch of episodes
            is a quarter as large.
    """

    agent: "PolicyLike" = "planner"
    encoder: "EncoderLike" = "cnn"
    finetune: str | int | None = None
    recipe: str = "staged"
    mirror: bool = True
    light_jitter: float = 0.0
    pose_jitter: float = 0.0
    scenes_per_class: int | None = None
    batch: int | None = None

    def __post_init__(self) -> None:
        CommonTrainingOptions.__post_init__(self)
        validate_choice("recipe", self.recipe, RECIPES)
        validate_positive_float("light_jitter", self.light_jitter, allow_zero=True)
        validate_positive_float("pose_jitter", self.pose_jitter, allow_zero=True)
        if self.scenes_per_class is not None:
            validate_int("scenes_per_class", self.scenes_per_class)
        if self.batch is not None:
            validate_int("batch", self.batch, MIN_BATCH_SIZE, MAX_BATCH_SIZE)
