"""Hinton, Krizhevsky and Wang, "Transforming Auto-encoders" (ICANN 2011)."""

from torch import Tensor
from torch.nn import functional

from egoview.representations.encoders.decoders import Capsules
from egoview.representations.encoders.motion_models import TranslationMotionModel
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.batch import Batch

CAPSULE_COUNT = 16
POSE_DIM = 7


class TransformingAutoencoder(Objective):
    """Predicts each frame of a pair from the other one's capsules and the motion between them.

    A capsule outputs a presence logit and a pose, to which the motion is added. Motor commands are
    not image translations, so each capsule learns a linear map from the motion to its pose. There
    is no augmentation by default, because a random crop would be motion unknown to the model.

    Attributes:
        shifts: The motion model, which offsets the poses.
        capsules: The decoder.
    """

    motion = True
    may_collapse = False
    default_augmentation = 0.0
    seconds = 0.3
    dim = CAPSULE_COUNT * (1 + POSE_DIM)

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        super().__init__(encoder, video)
        self.shifts = TranslationMotionModel(CAPSULE_COUNT * POSE_DIM, len(video.scale))
        encoder.set_motion_model(self.shifts, video.motion_names, video.scale)
        encoder.decoder = self.capsules = Capsules(encoder.input_size, CAPSULE_COUNT, POSE_DIM)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.motion is not None
        first, second = batch.features.unbind(1)
        motion = batch.motion[:, 0]
        predicted_second = self.capsules(self.shifts(first, motion))
        predicted_first = self.capsules(self.shifts(second, -motion))
        forward_loss = functional.mse_loss(predicted_second, batch.images[:, 1])
        backward_loss = functional.mse_loss(predicted_first, batch.images[:, 0])
        return {"prediction": (forward_loss + backward_loss) / 2}
