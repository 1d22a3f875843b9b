"""Reading a video's projection from Spherical Video V1 or V2 metadata, in MP4 or Matroska."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from egoview.envs.formats.filesystem import open_file
from egoview.envs.formats.gpano import EQUIRECTANGULAR
from egoview.envs.formats.panorama_content import SIDE_BY_SIDE, TOP_BOTTOM

if TYPE_CHECKING:
    import av

NO_MARGINS = (0.0, 0.0, 0.0, 0.0)
HEMISPHERE_MARGINS = (0.25, 0.0, 0.25, 0.0)
MESH_PROJECTION = "mesh (EAC or VR180 fisheye)"
FFMPEG_PROJECTIONS = (
    EQUIRECTANGULAR,
    "cubemap",
    EQUIRECTANGULAR,
    EQUIRECTANGULAR,
    "",
    "fisheye",
    "parametric immersive",
)
"""The name of each `AVSphericalProjection`. The empty one is rectilinear."""
FFMPEG_HALF_EQUIRECTANGULAR = 3
FFMPEG_STEREO_LAYOUTS = {1: SIDE_BY_SIDE, 2: TOP_BOTTOM}
SPHERICAL_MAPPING = struct.Struct("=i3i4I")
"""The start of `AVSphericalMapping`: the projection, yaw, pitch, roll and four bounds."""
STEREO_3D = struct.Struct("=2i")
"""The start of `AVStereo3D`: the type and the flags."""
V1_STEREO_LAYOUTS = {"left-right": SIDE_BY_SIDE, "top-bottom": TOP_BOTTOM}
V1_TAG_PATTERN = re.compile(rb"<GSpherical:(\w+)>\s*([\w -]{1,40}?)\s*<")
V2_BOX_PATTERN = re.compile(rb"sv3d....svhd", re.DOTALL)
MATROSKA_MESH_PATTERN = re.compile(rb"\x76\x70.{1,8}\x76\x71\x81\x03", re.DOTALL)
"""A Projection element whose ProjectionType is mesh."""
MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
MATROSKA_CLUSTER_ID = b"\x1f\x43\xb6\x75"
MAX_MATROSKA_HEADER_BYTES = 2**18
MAX_MOVIE_BOX_BYTES = 2**25
MAX_TOP_LEVEL_BOX_COUNT = 64


class VideoProjection(NamedTuple):
    """How the frames of a video map to the sphere.

    Attributes:
        name: `EQUIRECTANGULAR`, an unsupported projection's name, or "" for an ordinary video.
        stereo_layout: `TOP_BOTTOM`, `SIDE_BY_SIDE`, or "" for one eye.
        left_eye_index: Which half of a stereo frame is the left eye.
        margins: The fractions of the full panorama that are missing: left, top, right and bottom.
        pitch: In degrees, as in `GPanoTags`.
        roll: In degrees, as in `GPanoTags`.
    """

    name: str = ""
    stereo_layout: str = ""
    left_eye_index: int = 0
    margins: Sequence[float] = NO_MARGINS
    pitch: float = 0.0
    roll: float = 0.0


def read_declared_projection(path: Path, stream: "av.VideoStream") -> VideoProjection:
    """Return the projection that the metadata of `stream`, of the file `path`, declares.

    FFmpeg ignores mesh projections and the crop of V1, so these are read from the file's header.
    """
    with open_file(path) as file:
        header = _read_header(file)
    has_v2_box = V2_BOX_PATTERN.search(header) is not None
    side_data = stream.codec_context.coded_side_data
    projection = _parse_spherical_mapping(side_data.get("spherical", b""))
    has_matroska_mesh = header.startswith(MATROSKA_MAGIC) and MATROSKA_MESH_PATTERN.search(header)
    if not projection.name and (has_v2_box or has_matroska_mesh):
        return VideoProjection(MESH_PROJECTION)
    if not has_v2_box and (v1_projection := _parse_v1_tags(header)):
        projection = v1_projection
    stereo_data = side_data.get("stereo_3d", b"")
    if projection.name and len(stereo_data) >= STEREO_3D.size:
        stereo_type, flags = STEREO_3D.unpack_from(stereo_data)
        if layout := FFMPEG_STEREO_LAYOUTS.get(stereo_type):
            return projection._replace(stereo_layout=layout, left_eye_index=flags & 1)
    return projection


def _parse_spherical_mapping(data: bytes) -> VideoProjection:
    if len(data) < SPHERICAL_MAPPING.size:
        return VideoProjection()
    projection_id, _, pitch, roll, *bounds = SPHERICAL_MAPPING.unpack_from(data)
    is_known = 0 <= projection_id < len(FFMPEG_PROJECTIONS)
    left, top, right, bottom = (bound / 2**32 for bound in bounds)
    is_hemisphere = projection_id == FFMPEG_HALF_EQUIRECTANGULAR
    return VideoProjection(
        FFMPEG_PROJECTIONS[projection_id] if is_known else f"type {projection_id}",
        margins=HEMISPHERE_MARGINS if is_hemisphere else (left, top, right, bottom),
        pitch=pitch / 2**16,
        roll=roll / 2**16,
    )


def _parse_v1_tags(header: bytes) -> VideoProjection | None:
    tags = {name.decode(): value.decode().lower() for name, value in V1_TAG_PATTERN.findall(header)}
    if tags.get("Spherical") not in ("true", "1"):
        return None
    numbers = {name: int(value) for name, value in tags.items() if value.isdecimal()}

    def compute_margins(size_name: str, start_name: str) -> tuple[float, float]:
        full_size = numbers.get(f"FullPano{size_name}Pixels", 0)
        size = numbers.get(f"CroppedAreaImage{size_name}Pixels", 0)
        start = numbers.get(f"CroppedArea{start_name}Pixels", 0)
        if not 0 < size <= full_size - start:
            return 0, 0
        return start / full_size, 1 - (start + size) / full_size

    left, right = compute_margins("Width", "Left")
    top, bottom = compute_margins("Height", "Top")
    return VideoProjection(
        tags.get("ProjectionType", EQUIRECTANGULAR),
        V1_STEREO_LAYOUTS.get(tags.get("StereoMode", ""), ""),
        margins=(left, top, right, bottom),
    )


def _read_header(file: IO[bytes]) -> bytes:
    """Return a Matroska file up to its first cluster, the `moov` box of an MP4 file, or b""."""
    if file.read(len(MATROSKA_MAGIC)) == MATROSKA_MAGIC:
        header = MATROSKA_MAGIC + file.read(MAX_MATROSKA_HEADER_BYTES)
        return header.partition(MATROSKA_CLUSTER_ID)[0]
    file_size = file.seek(0, 2)
    offset = 0
    for _ in range(MAX_TOP_LEVEL_BOX_COUNT):
        file.seek(offset)
        box_header = file.read(16)
        size = int.from_bytes(box_header[:4])
        if size == 1:
            size = int.from_bytes(box_header[8:])
        if box_header[4:8] == b"moov":
            return file.read(min(size or file_size, MAX_MOVIE_BOX_BYTES))
        if not 8 <= size < file_size - offset:
            break
        offset += size
    return b""
