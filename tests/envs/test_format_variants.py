"""Variants of a file format, as real tools write them, must give the same data as plain files."""

import codecs
import json
import os
import struct
import unicodedata

import av
import numpy as np
import pytest
import trimesh
from PIL import ExifTags, Image

import egoview
from egoview.envs.formats.meshes import decode_mesh
from egoview.envs.formats.text_files import PREVIEW_LENGTH, read_text, read_text_preview
from egoview.envs.formats.videos import read_video

GRAY_PIXELS = (np.arange(512) * 37 % 256).astype(np.uint8).reshape(16, 32)
OBJ_SQUARE_VERTICES = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
OBJ_SQUARE = OBJ_SQUARE_VERTICES + "usemtl m\nf 1/1 2/2 3/3 4/4\n"


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def make_malformed_exif():
    """Return orientation 6 with a string as the resolution, which Pillow reads but cannot write."""
    tags = struct.pack("<HHIHHHHI4s", 0x0112, 3, 1, 6, 0, 0x011A, 2, 3, b"72")
    return b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)


IMAGE_VARIANTS = {
    "rgb.png": (np.dstack([GRAY_PIXELS] * 3), {}),
    "gray.PNG": (GRAY_PIXELS, {}),
    "rgba.png": (np.dstack([GRAY_PIXELS] * 3 + [np.full_like(GRAY_PIXELS, 255)]), {}),
    "uint16.png": (GRAY_PIXELS.astype(np.uint16) * 257, {}),
    "uint16.TIF": (GRAY_PIXELS.astype(np.uint16) * 257, {}),
    "uint16.pgm": (GRAY_PIXELS.astype(np.uint16) * 257, {}),
    "float.tiff": (GRAY_PIXELS.astype(np.float32) / 255, {}),
    "rotated.png": (np.rot90(GRAY_PIXELS), {"exif": make_exif(6)}),
    "rotated.tif": (np.rot90(GRAY_PIXELS), {"exif": make_exif(6)}),
    "transposed.webp": (GRAY_PIXELS.T, {"exif": make_exif(5), "lossless": True}),
    "malformed-exif.png": (np.rot90(GRAY_PIXELS), {"exif": make_malformed_exif()}),
}
"""The pixels and Pillow's save options for each file name."""


def read_as_panorama(directory, filename):
    return egoview.open_world(directory).render([0], [(40, 10)], 16)


def read_as_view(directory, filename):
    (directory / "Views.CSV").write_text(f"file,scene,azimuth\n{filename},a,0\n", "utf-8")
    return egoview.open_world(directory).render([0], [(0, 0)], (16, 32))


def read_as_image_folder(directory, filename):
    return egoview.open_clips(directory, kind="pictures", size=(16, 32)).frames[:]


def read_as_frame(directory, filename):
    (directory / "log.csv").write_text(f"file,steering\n{filename},0\n", "utf-8")
    return egoview.open_clips(directory, size=(16, 32)).frames[:]


def read_as_texture(directory, filename):
    (directory / "a b.MTL").write_text(f"newmtl m\nmap_Kd -bm 1 -clamp off {filename}\n", "utf-8")
    (directory / "a.OBJ").write_text(f"mtllib a b.mtl\n{OBJ_SQUARE}")
    return egoview.open_world(directory).render([0], [(0, 0)])


@pytest.mark.parametrize(
    "read_image",
    [read_as_panorama, read_as_view, read_as_image_folder, read_as_frame, read_as_texture],
)
def test_image_variants_give_same_pixels(tmp_path, read_image):
    images = {}
    for index, (variant, (pixels, save_options)) in enumerate(IMAGE_VARIANTS.items()):
        directory = tmp_path / f"данные {index}"
        directory.mkdir()
        filename = f"写真 1 {variant}"
        Image.fromarray(pixels).save(directory / filename, **save_options)
        images[variant] = read_image(directory, filename)
    expected = images["rgb.png"]
    assert expected.std() > 10
    assert [name for name, image in images.items() if not np.array_equal(image, expected)] == []


@pytest.mark.parametrize("kind", ["panoramas", "pictures", "recordings"])
def test_read_only_dataset_ignores_system_files_and_symlink_loops(
    tmp_path, write_noise_image, kind
):
    root = tmp_path / "my data"
    for name in ("cat/1.PNG", "cat/2.PNG", "@eaDir/1.png", "__MACOSX/cat/1.png", "../other/1.png"):
        write_noise_image(root / name)
    for index in (1, 2):
        write_noise_image(tmp_path / "linked" / f"{index}.png")
    for name in (".DS_Store", "cat/._1.PNG", "cat/Thumbs.db"):
        (root / name).write_bytes(b"metadata")
    symlink_targets = {
        "dog": "../linked",
        "parent": "..",
        "cat/parent": "..",
        "cat/3.PNG": "3.PNG",
        "cat/4.PNG": "missing",
        "loop": "loop",
        "broken.csv": "missing",
    }
    for name, target in symlink_targets.items():
        (root / name).symlink_to(target)
    original_paths = sorted(tmp_path.rglob("*"))
    for directory in (root, root / "cat", tmp_path / "linked"):
        directory.chmod(0o555)
    data = egoview.open_world(root) if kind == "panoramas" else egoview.open_clips(root, kind=kind)
    image_names = ["cat/1", "cat/2", "dog/1", "dog/2"]
    assert data.names == (["cat", "dog"] if kind == "recordings" else image_names)
    assert [(entry.file, entry.reason) for entry in data.skipped] == [
        (f"cat/{index}.PNG", "is a broken symlink") for index in (3, 4)
    ]
    assert sorted(tmp_path.rglob("*")) == original_paths


def test_log_paths_resolve_despite_unlistable_directory(tmp_path, write_noise_image, monkeypatch):
    other_home = tmp_path / "other_user"
    other_home.mkdir()
    rows = ["file,steering"]
    for index in range(3):
        write_noise_image(tmp_path / f"dataset/img/{index}.png")
        rows.append(f"{other_home}/run/img/{index}.png,0")
    (tmp_path / "dataset/log.csv").write_text("\n".join(rows))
    original_scandir = os.scandir

    def scandir_denying_other_home(path):
        if path == other_home:
            raise PermissionError
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_denying_other_home)
    assert len(egoview.open_clips(tmp_path / "dataset").frames) == 3


def test_manifest_matches_decomposed_unicode_filenames(tmp_path, write_noise_image):
    for name in ("café", "thé"):
        write_noise_image(tmp_path / unicodedata.normalize("NFD", f"{name}.png"))
    (tmp_path / "labels.csv").write_text("scene,label\ncafé,b\nThé,a\n", "utf-8")
    assert egoview.open_world(tmp_path).labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("byte_order_mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_manifest_encodings_give_same_labels(
    tmp_path, write_noise_image, byte_order_mark, encoding
):
    for name in "ab":
        write_noise_image(tmp_path / f"{name}.png")
    text = "file,label\r\na.png,café\r\nb.png,部屋\r\n"
    (tmp_path / "labels.csv").write_bytes(byte_order_mark + text.encode(encoding))
    assert read_text(tmp_path / "labels.csv") == text
    assert egoview.open_world(tmp_path).classes == ["café", "部屋"]


@pytest.mark.parametrize(
    ("data", "encoding_name"),
    [
        ("file,label\na.png,café\n".encode("cp1252"), "UTF-8"),
        ("file,label\na.png,café".encode("utf-16")[:-1], "UTF-16"),
    ],
)
def test_undecodable_manifest_error_names_file_and_line(
    tmp_path, write_noise_image, data, encoding_name
):
    write_noise_image(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_bytes(data)
    message = rf"labels\.csv, line 2: is not valid {encoding_name}.*Save the file as UTF-8"
    with pytest.raises(egoview.DataError, match=message):
        egoview.open_world(tmp_path)


def test_text_preview_tolerates_truncated_character(tmp_path):
    (tmp_path / "a.csv").write_text("a" * (PREVIEW_LENGTH - 1) + "é", "utf-8")
    assert read_text_preview(tmp_path / "a.csv").endswith("a\N{REPLACEMENT CHARACTER}")


@pytest.mark.filterwarnings("error::UserWarning")
def test_inspect_draws_names_with_special_characters(tmp_path, write_noise_image):
    names = ["$\\frac$ 部屋", "a\nb"]
    for name in names:
        rows = ["file,yaw"]
        for index in range(4):
            write_noise_image(tmp_path / name / f"{index}.png")
            rows.append(f"{index}.png,{20 * index}")
        (tmp_path / name / "log.csv").write_text("\n".join(rows))
    assert egoview.inspect(tmp_path)["clips"] == 2
    assert egoview.inspect(tmp_path, kind="panoramas")["classes"] == names


@pytest.mark.parametrize(
    ("edit_obj", "edit_mtl"),
    [
        (lambda data: data.replace(b" ", b"\t"), lambda data: codecs.BOM_UTF8 + data),
        (lambda data: data.replace(b"\n", b"\r"), lambda data: b"# cr\xe9\xe9\n" + data),
        (lambda data: data.replace(b"\n", b"\r\n  "), lambda data: data.replace(b"\n", b"\r\n")),
    ],
)
def test_obj_and_mtl_tolerate_whitespace_and_encoding_variants(edit_obj, edit_mtl):
    dependencies = {"a.mtl": edit_mtl(b"newmtl m\nKd 0 1 0\n")}
    obj_data = edit_obj(f"mtllib a.mtl\n{OBJ_SQUARE}".encode())
    (mesh,) = decode_mesh(obj_data, ".obj", dependencies, "y")
    assert (len(mesh.faces), mesh.colors.tolist()) == (2, [0, 255, 0])


def test_obj_negative_indices_are_relative_to_their_line():
    text = "".join(f"v 0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nf -3 -2 -1\n" for z in (1, 2))
    (mesh,) = decode_mesh(text.encode(), ".obj", {}, "y")
    assert mesh.vertices[mesh.faces][..., 2].tolist() == [[-1] * 3, [-2] * 3]


def test_missing_texture_warns_and_corrupt_texture_raises(tmp_path, caplog):
    read_as_texture(tmp_path, "wood.png")
    assert "a.OBJ lacks wood.png" in caplog.text
    (tmp_path / "wood.png").write_text("<html>")
    with pytest.raises(egoview.DataError, match=r"a\.OBJ: has the texture wood\.png, which is not"):
        egoview.open_world(tmp_path)


def make_glb(json_overrides):
    """Return a textured box as GLB, with some top-level keys of its JSON chunk replaced."""
    box = trimesh.creation.box()
    box.visual = trimesh.visual.TextureVisuals(box.vertices[:, :2], image=Image.new("RGB", (4, 4)))
    data = box.export(file_type="glb")
    json_end = 20 + int.from_bytes(data[12:16], "little")
    json_chunk = json.dumps(json.loads(data[20:json_end]) | json_overrides).encode()
    chunk_header = struct.pack("<I4s", len(json_chunk), b"JSON")
    return data[:12] + chunk_header + json_chunk + data[json_end:]


def test_glb_colors_are_linear_and_texture_names_are_uris(tmp_path):
    Image.new("RGB", (4, 4), "white").save(tmp_path / "my é.png")
    material = {"baseColorFactor": [0.2, 1, 0, 1], "baseColorTexture": {"index": 0}}
    data = make_glb(
        {"materials": [{"pbrMetallicRoughness": material}], "images": [{"uri": "my%20é.png"}]}
    )
    assert decode_mesh(data, ".glb", {}, "y")[0].colors.tolist() == [124, 255, 0]
    (tmp_path / "a.glb").write_bytes(data)
    assert egoview.open_world(tmp_path).render([0], [(0, 0)])[0, 32, 32, 1] > 100
    Image.new("RGB", (4, 4), "black").save(tmp_path / "my é.png")
    assert not egoview.open_world(tmp_path).render([0], [(0, 0)])[0, 32, 32].any()


@pytest.mark.parametrize(
    ("json_overrides", "message"),
    [
        ({"extensionsRequired": ["EXT_unknown"]}, "EXT_unknown"),
        (
            {"accessors": [{"count": 10**9, "componentType": 5126, "type": "VEC3"}]},
            "declares 1,000,000,000 elements",
        ),
        (
            {"accessors": [{"count": 3000}] * 3, "nodes": [{"mesh": 0}] * 20_000},
            "20,000,000 triangles; the limit",
        ),
    ],
)
def test_glb_with_unsupported_header_raises(json_overrides, message):
    with pytest.raises(egoview.DataError, match=message):
        decode_mesh(make_glb(json_overrides), ".glb", {}, "y")


def round_trip_video_frame(path, image, configure_stream, **reformat_options):
    """Write `image` as a one-frame video, and return the frame that `read_video` decodes."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "1"})
        stream.codec_context.height, stream.codec_context.width = image.shape[:2]
        configure_stream(stream)
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame = frame.reformat(format=stream.codec_context.pix_fmt or "yuv420p", **reformat_options)
        container.mux([*stream.encode(frame), *stream.encode()])
    decoded_frame, _ = next(read_video(path, 64))
    return decoded_frame.astype(int)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_read_video_applies_display_matrix(tmp_path, quarter_turns, is_mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(90 * quarter_turns, is_mirrored)

    image = np.dstack([GRAY_PIXELS[:2, :4].repeat(8, 0).repeat(8, 1)] * 3)
    frame = round_trip_video_frame(tmp_path / "a.mov", image, set_rotation)
    rotated = np.rot90(image, quarter_turns)
    assert np.abs(frame - (np.fliplr(rotated) if is_mirrored else rotated)).max() < 5


def test_read_video_makes_pixels_square(tmp_path):
    def set_wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = 2

    image = np.zeros((16, 16, 3), np.uint8)
    assert round_trip_video_frame(tmp_path / "a.mp4", image, set_wide_pixels).shape == (16, 32, 3)


@pytest.mark.parametrize(
    ("colorspace_name", "colorspace_id", "color_range", "pixel_format"),
    [("ITU709", 1, 1, "yuv420p"), ("ITU709", 1, 2, "yuv420p"), ("ITU601", 6, 1, "yuv420p10le")],
)
def test_read_video_applies_color_metadata(
    tmp_path, colorspace_name, colorspace_id, color_range, pixel_format
):
    def set_color_metadata(stream):
        stream.codec_context.colorspace = colorspace_id
        stream.codec_context.color_range = color_range
        stream.codec_context.pix_fmt = pixel_format

    image = np.full((16, 16, 3), (30, 200, 60), np.uint8)
    frame = round_trip_video_frame(
        tmp_path / "a.mp4",
        image,
        set_color_metadata,
        dst_colorspace=colorspace_name,
        dst_color_range=color_range,
    )
    assert np.abs(frame - image).max() < 5


def test_read_video_does_not_follow_playlist(tmp_path):
    image = np.zeros((16, 16, 3), np.uint8)
    round_trip_video_frame(tmp_path / "real.mp4", image, lambda stream: None)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with pytest.raises(egoview.DataError, match="corrupt video"):
        next(read_video(tmp_path / "list.mp4", 16))


@pytest.mark.parametrize(
    ("scene_index", "value", "message"),
    [(-1, 0, "no scene"), (10**6, 0, "no scene"), (0, np.nan, "finite"), (0, np.inf, "finite")],
)
def test_world_rejects_invalid_scenes_poses_and_moves(
    room_world, view_set_directory, scene_index, value, message
):
    for world in (room_world, egoview.open_world(view_set_directory)):
        poses = np.zeros((1, len(world.pose_names)))
        moves = np.zeros((1, len(world.move_names)))
        calls = [
            (world.render, poses + value),
            (world.move, poses + value, moves),
            (world.move, poses, moves + value),
        ]
        for method, *arguments in calls:
            with pytest.raises(ValueError, match=message):
                method(np.array([scene_index]), *arguments)
