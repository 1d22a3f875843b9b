"""The pretraining methods by name."""

from pkgutil import resolve_name

from egoview.core.errors import UsageError
from egoview.core.runtime.plugins import is_plugin, load_plugin
from egoview.representations.objectives.base import Objective

type MethodLike = str | type[Objective]

METHODS = {
    "equisteady": "equisteady:EquiSteady",
    "equiv": "equiv:Equiv",
    "equiv+drlim": "equiv:EquivDrLIM",
    "ssfa": "ssfa:SlowAndSteady",
    "drlim": "temporal_coherence:DrLIM",
    "temporal": "temporal_coherence:TemporalCoherence",
    "sfa": "sfa:LinearSFA",
    "supervised": "supervised:Supervised",
    "pca": "pca:PCA",
    "sift-pyramid": "sift_pyramid:SIFTPyramid",
    "sparse-coding": "sparse_coding:SparseCoding",
    "psd": "sparse_coding:PSD",
    "deconv": "sparse_coding:Deconv",
    "rbm": "boltzmann:StackedRBM",
    "dbm": "boltzmann:DBM",
    "autoencoder": "autoencoder:Autoencoder",
    "stacked-autoencoder": "autoencoder:StackedAutoencoder",
    "denoising": "autoencoder:DenoisingAutoencoder",
    "transforming": "transforming_autoencoder:TransformingAutoencoder",
    "context": "masked:ContextEncoder",
    "mae": "masked:MAE",
    "parts": "parts:PartDiscovery",
    "dpm": "dpm:DPM",
}
"""Each value is "module:Class" in this package, and is imported on first use."""


def resolve_method(method: MethodLike) -> type[Objective]:
    """Return the `Objective` subclass for a built-in name, "file.py:Name", or the class itself.

    Raises:
        UsageError: `method` is none of these.
    """
    objective_class: object = method
    if isinstance(method, str) and method in METHODS:
        objective_class = resolve_name(f"{__package__}.{METHODS[method]}")
    elif isinstance(method, str) and is_plugin(method):
        objective_class = load_plugin(method)
    if not (isinstance(objective_class, type) and issubclass(objective_class, Objective)):
        raise UsageError(
            f"method must be one of {', '.join(METHODS)}, or a subclass of egoview.Objective "
            f"(my_file.py:MyObjective), got {method!r}"
        )
    return objective_class
