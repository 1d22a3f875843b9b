"""The recognition environment's settings, as a user passes them to `train` and `compare`."""

from dataclasses import dataclass, fields
from typing import Any

DEFAULT_GLIMPSE_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class RecognitionOptions:
    """Settings of a recognition episode. `RecognitionConfig.resolve` validates them.

    Attributes:
        glimpses: Number of glimpses (views) per episode.
        size: Side of a glimpse in pixels (in Python, also (height, width)). By default 32, and 112
            for timm and torchvision encoders.
        fov: Horizontal field of view in degrees, by default 60. For photographs and recordings,
            give their camera's field of view: agent.live needs it to run on another camera.
        grid: Viewpoint grid, as azimuths x elevations, such as 12x3. The default depends on the
            dataset.
        window: Block of the viewpoint grid that one move can reach. By default 5x5, and 7x3 in
            rooms.
        stride: Length of a walking step in meters, in rooms. By default 1.
        azimuth_limits: Lowest and highest azimuth in degrees. Without limits, azimuth wraps around.
        elevation_limits: Elevations of the grid's lowest and highest row, in degrees.
    """

    glimpses: int = DEFAULT_GLIMPSE_COUNT
    size: int | tuple[int, int] | None = None
    fov: float | None = None
    grid: str | tuple[int, int] | None = None
    window: str | tuple[int, int] | None = None
    stride: float | None = None
    azimuth_limits: tuple[float, float] | None = None
    elevation_limits: tuple[float, float] | None = None

    def get_env_settings(self) -> dict[str, Any]:
        """Return this class's fields, without a subclass's, as keywords for the environment."""
        return {field.name: getattr(self, field.name) for field in fields(RecognitionOptions)}
