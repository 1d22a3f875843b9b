"""The base class of methods that can train only one model class."""

from pathlib import Path
from typing import cast

from torch import nn

from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.representations.encoders.base import BuiltInEncoder, Encoder, ImageSize
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.encoders.provenance import (
    get_encoder_provenance,
    set_encoder_provenance,
)
from egoview.representations.loading import EncoderLike, load_encoder_copy
from egoview.representations.objectives.base import Objective, StartingPoint


def unwrap_network(encoder: nn.Module, size: ImageSize) -> nn.Module:
    """Return the network inside a run's encoder, trainable and with that run's provenance.

    Any other module is returned unchanged.

    Raises:
        UsageError: The run was trained at a size other than `size`.
    """
    if not isinstance(encoder, PretrainedEncoder) or not isinstance(encoder.network, Encoder):
        return encoder
    if encoder.input_size != size:
        height, width = encoder.input_size
        raise UsageError(
            f"the run to continue from was trained at {height} x {width} px, not at "
            f"{size[0]} x {size[1]} px, so omit {format_option('size')}"
        )
    set_encoder_provenance(encoder.network, get_encoder_provenance(encoder))
    return encoder.network.requires_grad_(True)


class ModelSpecificObjective[Model: BuiltInEncoder](Objective):
    """Trains an instance of `model_class` on single frames, with no projection head.

    Attributes:
        model_class: The only kind of network that the method can train.
        can_continue_run: Whether `encoder` may be a run of the same method, to train it further.
    """

    sample: str | None = "frame"
    may_collapse = False
    default_augmentation: float | None = 0.0
    weight_decay = 0.0
    model_class: type[Model]
    can_continue_run = True

    @classmethod
    def starting_point(
        cls, encoder: EncoderLike | None, size: ImageSize, class_count: int
    ) -> StartingPoint:
        if encoder is None:
            return StartingPoint(cls.model_class(size), None)
        model = unwrap_network(load_encoder_copy(encoder, size), size)
        if type(model) is not cls.model_class or not cls.can_continue_run:
            encoder_name = encoder if isinstance(encoder, str | Path) else type(encoder).__name__
            message = (
                f"this method trains a model of its own, and cannot train {encoder_name}. "
                f"Omit {format_option('encoder')}"
            )
            if cls.can_continue_run:
                message += ", or pass a run of the same method to continue from"
            raise UsageError(f"{message}.")
        return StartingPoint(model, None)

    @property
    def model(self) -> Model:
        """`encoder.network`, with its exact type."""
        return cast(Model, self.encoder.network)
