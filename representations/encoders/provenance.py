"""A record of the training that an encoder has had, which any `nn.Module` can carry."""

from dataclasses import dataclass, field

from torch import nn

from egoview.core.data.seen_data import SeenContent, SeenData

_ATTRIBUTE_NAME = "egoview_provenance"


@dataclass(frozen=True)
class EncoderProvenance:
    """The run that an encoder was loaded from. The defaults mean that there is none.

    Attributes:
        training_hashes: The content hashes of the scenes and frames that it was trained on.
        training_seconds: The duration of that run, including any pretraining before it.
        config_hash: That run's `Run.config_hash`.
        seen_data: That run's `Run.load_seen_data()`, which adds fingerprints and its val split.
    """

    training_hashes: frozenset[str] = frozenset()
    training_seconds: float | None = None
    config_hash: str | None = None
    seen_data: SeenData = field(default_factory=SeenData, compare=False)


def get_encoder_provenance(module: nn.Module) -> EncoderProvenance:
    """Return the record attached to `module`, or an empty one."""
    return getattr(module, _ATTRIBUTE_NAME, EncoderProvenance())


def set_encoder_provenance(module: nn.Module, provenance: EncoderProvenance) -> None:
    """Attach `provenance` to `module`. It survives `deepcopy`, but is not in the state dict."""
    setattr(module, _ATTRIBUTE_NAME, provenance)


def collect_training_hashes(encoder: nn.Module) -> frozenset[str]:
    """Return the training hashes of `encoder` and all its submodules.

    Submodules count because the user's module may wrap an encoder that was loaded from a run.
    """
    return frozenset().union(
        *(get_encoder_provenance(module).training_hashes for module in encoder.modules())
    )


def collect_encoder_seen_data(encoder: nn.Module) -> SeenData:
    """Return all that `encoder` and its submodules have seen. See `collect_training_hashes`."""
    seen_data = SeenData(SeenContent(collect_training_hashes(encoder)))
    for module in encoder.modules():
        if hasattr(module, _ATTRIBUTE_NAME):
            seen_data |= get_encoder_provenance(module).seen_data
    return seen_data
