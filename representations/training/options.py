"""The options of pretraining. Importing this module loads no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from egoview.core.errors import UsageError
from egoview.core.training.options import CommonTrainingOptions
from egoview.core.validation import validate_int, validate_positive_float

if TYPE_CHECKING:
    from egoview.representations.loading import EncoderLike
    from egoview.representations.motion.clip_motion import PatternsLike
    from egoview.representations.objectives.registry import MethodLike

MIN_BATCH_SIZE = 8
MAX_BATCH_SIZE = 2**14
MAX_AUGMENTATION_STRENGTH = 4


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(CommonTrainingOptions):
    """How an encoder is pretrained.

    Attributes:
        method: The pretraining method. Self-supervised, from video: equisteady, equiv, equiv+drlim,
            ssfa, drlim, temporal, sfa or transforming. Unsupervised, from single frames: pca,
            sift-pyramid, sparse-coding, psd, deconv, rbm, dbm, autoencoder, stacked-autoencoder,
            denoising, context, mae or parts. From labels: supervised or dpm. Or your own objective,
            as my_file.py:MyObjective.
        encoder: The network to train, as a name that load_encoder accepts, such as cnn, vit, hog,
            timm:NAME or a run directory. The default is cnn, or the method's own model.
        finetune: The encoder's trainable layers: none, all, or a number of final layers. By default
            a pretrained encoder is frozen, and only the added projection head is trained.
        labels_per_class: The number of labeled images per class for a jointly trained few-shot
            classifier. The seed selects them, from the labeled dataset or else from the training
            dataset. By default all the images of a labeled dataset are used.
        batch: The batch size of each process, in video frames.
        gap: The largest number of frames between consecutive frames of a sample. The default is the
            method's own time span at the video's frame rate.
        patterns: The ego-motion patterns for equiv, such as "30,0;0,20". By default they are found
            by clustering the motions.
        augmentation: The strength of the random crops and color jitter, from 0 to 4. The default is
            0.3 for 100,000 frames, 1 for 2,000 and 2.5 for 100.
        mirror: Flip half of the labeled images horizontally. Turn it off if left and right
            distinguish the classes.
    """

    method: "MethodLike" = "equisteady"
    encoder: "EncoderLike | None" = None
    finetune: str | int | None = None
    labels_per_class: int | None = None
    batch: int = 256
    gap: int | None = None
    patterns: "PatternsLike | None" = None
    augmentation: float | None = None
    mirror: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_int("batch", self.batch, MIN_BATCH_SIZE, MAX_BATCH_SIZE)
        strength = validate_positive_float("augmentation", self.augmentation or 0, allow_zero=True)
        if strength > MAX_AUGMENTATION_STRENGTH:
            raise UsageError(
                f"augmentation must be at most {MAX_AUGMENTATION_STRENGTH}, got {self.augmentation}"
            )
