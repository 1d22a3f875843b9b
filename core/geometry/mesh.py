"""The triangle mesh that file readers and generators pass to the renderer."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from egoview.core.arrays import NDArray

DEFAULT_GRAY = 200
"""The intensity of a surface that has no color and no texture."""


class WrapMode(Enum):
    """How a texture continues outside the coordinates [0, 1]."""

    REPEAT = auto()
    CLAMP = auto()
    MIRROR = auto()


class Sampler(NamedTuple):
    """A texture's wrap modes, and whether it is magnified without interpolation."""

    wrap_u: WrapMode = WrapMode.REPEAT
    wrap_v: WrapMode = WrapMode.REPEAT
    is_nearest: bool = False


DEFAULT_SAMPLER = Sampler()


class TextureMap(NamedTuple):
    """A texture, uint8 RGB (H, W, 3), and its coordinates (F, 3, 2), with v pointing up."""

    texture: NDArray
    uv: NDArray
    sampler: Sampler = DEFAULT_SAMPLER


class Opacity(NamedTuple):
    """The alpha of a surface: the product of a texture and interpolated corner values.

    Attributes:
        texture_map: A grayscale texture, in which 255 is opaque.
        corner_alphas: (F, 3) values in [0, 1].
        cutoff: The surface is opaque where its alpha is at least this, and absent elsewhere. If
            None, it is blended with what lies behind it.
    """

    texture_map: TextureMap
    corner_alphas: NDArray
    cutoff: float | None


@dataclass(frozen=True)
class Mesh:
    """Triangles with one material. A scene is a list of meshes.

    Attributes:
        vertices: (V, 3) positions.
        faces: (F, 3) vertex indices, counterclockwise as seen from the front.
        colors: uint8 RGB, (F, 3, 3) for each corner of each face, or (3,) for the whole mesh. It
            tints the texture, if there is one.
        uv: (F, 3, 2) texture coordinates of each corner, with v pointing up.
        texture: (H, W, 3) uint8 RGB.
        sampler: How `texture` is sampled.
        emission: The light that the surface emits, in addition to what it reflects.
        opacity: None for an opaque surface.
        interpolates_intensity: Whether `colors` are interpolated across a face as linear
            intensities, instead of as sRGB values.
        is_unlit: Whether the colors are drawn without shading.
        is_two_sided: Whether back faces are drawn, which makes the winding order irrelevant.
        node_path: The names of the scene graph's nodes, from the root to the one with this mesh.
    """

    vertices: NDArray
    faces: NDArray
    colors: NDArray | None = None
    uv: NDArray | None = None
    texture: NDArray | None = None
    sampler: Sampler = DEFAULT_SAMPLER
    emission: TextureMap | None = None
    opacity: Opacity | None = None
    interpolates_intensity: bool = False
    is_unlit: bool = False
    is_two_sided: bool = True
    node_path: tuple[str, ...] = ()

    @property
    def texture_map(self) -> TextureMap | None:
        """The texture with its coordinates and sampler, or None if either of the two is missing."""
        if self.texture is None or self.uv is None:
            return None
        return TextureMap(self.texture, self.uv, self.sampler)
