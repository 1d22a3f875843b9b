"""Files that exceed the limits or declare false sizes are rejected before memory is allocated."""

import io
import json
import os
import struct
import subprocess
import sys
import threading
import warnings
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np
import pytest
from PIL import Image

import egoview
from egoview.envs.formats import mesh_headers, panoramas, videos
from egoview.envs.formats.pillow_warnings import ignore_decompression_bomb_warning
from egoview.envs.rendering import mesh_packing

MEMORY_LIMITED_SCRIPT = """
import json, resource, sys
import av, cv2, h5py, scipy.fft, trimesh
import egoview, egoview.envs.video.loading

with open("/proc/self/statm") as statm:
    limit_bytes = int(statm.read().split()[0]) * resource.getpagesize() + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
messages = []
for path in sys.argv[1:]:
    try:
        messages.append(repr(egoview.open_clips(path, length=2, size=8)))
    except egoview.DataError as error:
        messages.append(str(error))
print(json.dumps(messages))
"""
TRIANGLE_ROWS = b"0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"
OBJ_SQUARE_VERTICES = b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\n"
RADIANCE_HEADER = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %d +X %d\n"


def encode_small_image(image_format):
    buffer = io.BytesIO()
    Image.new("RGB", (32, 16)).save(buffer, image_format)
    return buffer.getvalue()


def make_png(declared_width):
    data = encode_small_image("png")
    header = b"IHDR" + struct.pack(">II", declared_width, declared_width // 2) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def make_jpeg(declared_width):
    data = encode_small_image("jpeg")
    size_offset = data.index(b"\xff\xc0") + 5
    size = struct.pack(">HH", declared_width // 2, declared_width)
    return data[:size_offset] + size + data[size_offset + 4 :]


def make_ply(ply_format, declared_face_count):
    vertices = "element vertex 3\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    faces = f"element face {declared_face_count}\nproperty list uchar int vertex_indices\n"
    return f"ply\nformat {ply_format} 1.0\n{vertices}{faces}end_header\n".encode() + TRIANGLE_ROWS


def write_npz_without_data(path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**4, 9, 9, 3, 500, 500)}
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)


def write_hdf5_without_data(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", shape, "u1", chunks=True)


def write_sparse_file(path):
    path.touch()
    os.truncate(path, 5 * 10**9)


def write_video_with_false_frame_count(path):
    videos.write_video(path, np.zeros((2, 16, 16, 3), np.uint8), (16, 16), 10)
    true_box, false_box = (b"stts" + struct.pack(">III", 0, 1, count) for count in (2, 2**25))
    path.write_bytes(path.read_bytes().replace(true_box, false_box))


def write_obj_with_false_texture_size(path):
    (path.parent / "t.png").write_bytes(make_png(18_000))
    (path.parent / "a.mtl").write_text("newmtl m\nmap_Kd t.png\n")
    path.write_bytes(b"mtllib a.mtl\n" + OBJ_SQUARE_VERTICES + b"usemtl m\nf 1/1 2/1 3/1\n")


REJECTED_FILES = {
    "huge.png": (make_png(60_000), "limit of 178,956,970"),
    "false.png": (make_png(18_000), "declares a size of 18000 x 9000"),
    "false.jpg": (make_jpeg(18_000), "declares a size of 18000 x 9000"),
    "false.ppm": (b"P6 18000 9000 255\n", "declares a size of 18000 x 9000"),
    "huge.hdr": (RADIANCE_HEADER % (20_000, 40_000), "the limit is"),
    "false.hdr": (RADIANCE_HEADER % (9_000, 18_000), "declares a size of"),
    "textured.obj": (write_obj_with_false_texture_size, "texture t.png, which declares"),
    "huge.off": (b"OFF\n3 20000000 0\n" + TRIANGLE_ROWS, "20,000,000 triangles; the limit"),
    "false.off": (b"OFF\n4000000000 1 0\n" + TRIANGLE_ROWS, "declares 4,000,000,000 vertices"),
    "huge.ply": (make_ply("binary_little_endian", 10**9), "the limit is 16,777,216"),
    "false.ply": (make_ply("ascii", 10**7), "has a header that declares"),
    "false.stl": (
        bytes(80) + struct.pack("<I", 4 * 10**9) + b"\xff" * 50,
        "declares 4,000,000,000",
    ),
    "huge.obj": (write_sparse_file, "5.0 GB; the limit"),
    "false.npz": (write_npz_without_data, "cannot be read as a view grid"),
    "huge.h5": (
        partial(write_hdf5_without_data, shape=(10**9, 1, 1, 1, 2, 2)),
        "the limit is 10,000,000 views",
    ),
    "false.h5": (
        partial(write_hdf5_without_data, shape=(9, 9, 9, 3, 9000, 9000)),
        "declares the shape",
    ),
    "false-dat.mat": (
        struct.pack("<6i", 0x1E3D4C55, 4, 9, 2, 30_000, 30_000),
        "declares the invalid shape",
    ),
    "long.mp4": (write_video_with_false_frame_count, "more frames than the limit"),
    "huge.avi": (b"YUV4MPEG2 W16000 H12000 F30:1 C420\nFRAME\n", "the limit is 100,000,000 pixels"),
    "false.avi": (b"YUV4MPEG2 W10000 H9000 F30:1 C420\nFRAME\n", "corrupt video"),
}
"""For each file name: its bytes or a function that writes it, and part of the expected error."""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_files_are_rejected_within_memory_limit(tmp_path):
    paths = [tmp_path / filename / filename for filename in REJECTED_FILES]
    for path, (contents, _) in zip(paths, REJECTED_FILES.values(), strict=True):
        path.parent.mkdir()
        if callable(contents):
            contents(path)
        else:
            path.write_bytes(contents)
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *paths]
    environment = os.environ | {"EGOVIEW_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    messages = json.loads(subprocess.check_output(command, env=environment))
    unexpected_messages = [
        message
        for (filename, (_, expected)), message in zip(REJECTED_FILES.items(), messages, strict=True)
        if f"{filename}: " not in message or expected not in message
    ]
    assert unexpected_messages == []


@pytest.mark.parametrize("image_format", ["png", "jpeg", "webp", "tiff"])
def test_highly_compressed_blank_image_is_accepted(tmp_path, image_format):
    image = Image.new("1" if image_format == "png" else "L", (2048, 1024))
    image.save(
        tmp_path / f"a.{image_format}",
        optimize=True,
        progressive=True,
        lossless=True,
        compression="tiff_deflate",
    )
    assert len(egoview.open_clips(tmp_path, kind="pictures")) == 1


def test_triangle_limit_applies_after_triangulation(tmp_path, monkeypatch):
    monkeypatch.setattr(mesh_headers, "MAX_TRIANGLE_COUNT", 1)
    (tmp_path / "quad.obj").write_bytes(OBJ_SQUARE_VERTICES + b"f 1 2 3 4\n")
    with pytest.raises(egoview.DataError, match=r"quad\.obj: has 2 triangles"):
        egoview.open_world(tmp_path / "quad.obj")


def test_texel_limit_applies_after_texture_packing(tmp_path, monkeypatch, write_noise_image):
    monkeypatch.setattr(mesh_packing, "MAX_TEXEL_COUNT", 1000)
    write_obj_with_false_texture_size(tmp_path / "a.obj")
    write_noise_image(tmp_path / "t.png", (1, 32))
    with pytest.raises(egoview.DataError, match=r"a\.obj: has textures of 1,024 texels"):
        egoview.open_world(tmp_path / "a.obj")


def test_frame_limit_applies_during_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(videos, "MAX_FRAME_COUNT", 2)
    (tmp_path / "a.avi").write_bytes(b"YUV4MPEG2 W2 H2 F30:1 C420\n" + b"FRAME\n123456" * 3)
    with pytest.raises(egoview.DataError, match=r"a\.avi: has more frames than"):
        egoview.open_clips(tmp_path / "a.avi")


def test_large_cubemap_is_downscaled(monkeypatch):
    monkeypatch.setattr(panoramas, "MAX_CUBE_FACE_SIZE", 8)
    face = io.BytesIO()
    Image.new("RGB", (20, 20), "red").save(face, "png")
    panorama = panoramas.decode_panorama([face.getvalue()] * 6)
    assert panorama.shape == (16, 32, 3)
    assert (panorama == (255, 0, 0)).all()


@pytest.fixture
def raise_bomb_warnings(monkeypatch):
    """Make Pillow's warning an error, and lower its threshold to below 32 x 16 pixels."""
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 300)
    warnings.simplefilter("error", Image.DecompressionBombWarning)


@pytest.mark.usefixtures("raise_bomb_warnings")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_large_images_decode_without_bomb_warning(tmp_path, write_noise_image, suffix):
    for index in range(8):
        path = write_noise_image(tmp_path / f"{index}{suffix}")
    world = egoview.open_world(tmp_path)
    assert (len(world), world.skipped) == (8, [])
    with pytest.raises(Image.DecompressionBombWarning):
        Image.open(io.BytesIO(path.read_bytes()))


@pytest.mark.usefixtures("raise_bomb_warnings")
def test_bomb_warning_suppression_is_thread_local_and_restores_filters():
    data = encode_small_image("png")
    original_filters = list(warnings.filters)
    worker_entered = threading.Event()
    main_exited = threading.Event()

    def read_size_after_main_exits():
        with ignore_decompression_bomb_warning():
            worker_entered.set()
            assert main_exited.wait(timeout=30)
            return Image.open(io.BytesIO(data)).size

    with ThreadPoolExecutor(1) as executor:
        try:
            with ignore_decompression_bomb_warning():
                future = executor.submit(read_size_after_main_exits)
                assert worker_entered.wait(timeout=30)
            with pytest.raises(Image.DecompressionBombWarning):
                Image.open(io.BytesIO(data))
        finally:
            main_exited.set()
        assert future.result() == (32, 16)
    assert warnings.filters == original_filters
