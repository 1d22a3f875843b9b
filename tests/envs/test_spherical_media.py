"""360-degree video, GPano poses, AVIF and HEIC, skyboxes, and stereo and fisheye images."""

import io
import json
import struct
import sys
from contextlib import suppress

import av
import cv2
import numpy as np
import pillow_heif
import py360convert
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import AvifImagePlugin, ExifTags, Image
from PIL.PngImagePlugin import PngInfo
from scipy.spatial.transform import Rotation

import egoview
from egoview.core.runtime import memory_budget, thread_pool
from egoview.envs.formats import images, video_sampling, videos
from egoview.envs.formats.fisheye_detection import detect_fisheye
from egoview.envs.formats.panorama_content import detect_stereo_layout, is_equirectangular
from egoview.envs.formats.panoramas import decode_panorama
from egoview.envs.worlds.panoramas import PanoramaFileAssets

WIDTH = 256
HEIGHT = 128
POSES = [(0, 0), (70, 30), (180, -20), (290, 60)]


def compute_directions(width=WIDTH):
    """Return each pixel's unit vector, in the Photo Sphere axes: x east, y north and z up."""
    longitude = ((np.arange(width) + 0.5) / width - 0.5) * 2 * np.pi
    latitude = (0.5 - (np.arange(width // 2) + 0.5) / (width // 2))[:, None] * np.pi
    x, y = np.cos(latitude) * np.sin(longitude), np.cos(latitude) * np.cos(longitude)
    return np.stack(np.broadcast_arrays(x, y, np.sin(latitude)), axis=-1)


def draw_scene(directions, seed=0):
    """Return the colors of a smooth random function on the sphere."""
    rng = np.random.default_rng(seed)
    waves = np.sin(directions @ rng.normal(0, 4, (3, 24)) + rng.uniform(0, 7, 24))
    return (128 + waves @ rng.normal(0, 12, (24, 3))).clip(0, 255).astype(np.uint8)


def draw_panorama(seed=0, pitch=0, roll=0):
    """Return what a camera sees whose pose is R_X(pitch) R_Y(roll), as in the specification."""
    camera_to_world = Rotation.from_euler("XY", [pitch, roll], degrees=True).as_matrix()
    return draw_scene(compute_directions() @ camera_to_world.T, seed)


def draw_photograph(shift=0):
    """Return a 2:1 perspective image."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] / 150
    return draw_scene(np.dstack([x + shift / 150, y, np.ones_like(x)]))


def draw_fisheye(circle_count, surround):
    y, x = np.mgrid[:96, : 96 * circle_count] + 0.5
    is_inside = np.hypot(x % 96 - 48, y - 48) < 46
    image = np.where(is_inside[..., None], draw_photograph()[:96, : 96 * circle_count], surround)
    return image.clip(0, 255).astype(np.uint8)


def make_stereo(image, axis):
    return np.concatenate([image, np.roll(image, 2, axis=1)], axis)


def encode_image(image, image_format="png", **options):
    file = io.BytesIO()
    if image_format == "heif":
        pillow_heif.from_pillow(Image.fromarray(image)).save(file, **options)
    else:
        Image.fromarray(image).save(file, image_format, **options)
    return file.getvalue()


def make_xmp(tags, template='GPano:{0}="{1}"'):
    properties = " ".join(template.format(name, value) for name, value in tags.items())
    opening = '<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"'
    is_element = template.startswith("<")
    body = (
        f"{opening}>{properties}</rdf:Description>" if is_element else f"{opening} {properties}/>"
    )
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{body}</x:xmpmeta>'.encode()


def get_mean_error(actual, expected):
    return np.abs(actual.astype(float) - expected).mean()


def assert_shows_panorama(world, expected, scene_id=0, poses=POSES):
    reference = egoview.world_from_arrays(expected[None], ["a"])
    actual_views = world.render([scene_id] * len(poses), poses, 16)
    assert get_mean_error(actual_views, reference.render([0] * len(poses), poses, 16)) < 5


def write_video(path, frames, codec="libx264", fps=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream(codec, fps, height=height, width=width, bit_rate=10**6)
        stream.codec_context.gop_size = 12
        stream.codec_context.max_b_frames = 2
        if codec == "libx264":
            stream.codec_context.options = {"preset": "superfast", "qp": "12"}
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def make_box(name, *parts):
    payload = b"".join(parts)
    return struct.pack(">I4s", 8 + len(payload), name) + payload


def make_v2_boxes(name=b"equi", fields=(0, 0, 0, 0), stereo_mode=0, pitch=0, roll=0):
    pose = make_box(b"prhd", struct.pack(">4i", 0, 0, pitch << 16, roll << 16))
    projection = make_box(name, struct.pack(f">{len(fields) + 1}I", 0, *fields))
    header = make_box(b"svhd", bytes(4), b"test\0")
    spherical_box = make_box(b"sv3d", header, make_box(b"proj", pose, projection))
    return make_box(b"st3d", bytes(4), bytes([stereo_mode])) + spherical_box


def make_v1_box(**tags):
    tags = {"Spherical": "true", "Stitched": "true", "ProjectionType": "equirectangular", **tags}
    xml = "".join(f"<GSpherical:{name}>{tags[name]}</GSpherical:{name}>" for name in tags)
    return make_box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd"), xml.encode())


def inject_metadata(path, boxes):
    """Append `boxes` to the track (V1) or the sample entry (V2) of an MP4 that ends with moov."""
    data = bytearray(path.read_bytes())
    parents = [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"]
    start = data.rindex(b"moov") - 4
    for name in parents[:2] if boxes[4:8] == b"uuid" else parents:
        start = data.index(name, start) - 4
        end = start + int.from_bytes(data[start : start + 4])
        data[start : start + 4] = (end - start + len(boxes)).to_bytes(4)
    path.write_bytes(data[:end] + boxes + data[end:])
    return path


def convert_to_matroska(path):
    with av.open(path) as source, av.open(path.with_suffix(".mkv"), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    path.unlink()
    return path.with_suffix(".mkv")


@pytest.mark.parametrize("metadata", ["v1", "v2", "matroska"])
def test_video_with_spherical_metadata_is_panoramas(tmp_path, metadata):
    path = write_video(tmp_path / "a.mp4", [draw_photograph()[:, :200]] * 2)
    inject_metadata(path, make_v1_box() if metadata == "v1" else make_v2_boxes())
    if metadata == "matroska":
        path = convert_to_matroska(path)
    assert egoview.open_clips(path, length=2).kind == "panoramas"
    expected = cv2.resize(draw_photograph()[:, :200], (WIDTH, HEIGHT))
    assert_shows_panorama(egoview.open_world(path), expected)
    assert egoview.open_clips(path, kind="recordings").kind == "video"


@pytest.mark.parametrize(
    ("boxes", "axis"),
    [
        (make_v1_box(StereoMode="top-bottom"), 0),
        (make_v2_boxes(stereo_mode=1), 0),
        (make_v2_boxes(stereo_mode=2), 1),
    ],
    ids=["v1", "v2-top-bottom", "v2-side-by-side"],
)
def test_stereo_video_gives_left_eye(tmp_path, boxes, axis):
    frame = np.concatenate([draw_panorama(), draw_photograph()], axis)
    path = inject_metadata(write_video(tmp_path / "a.mp4", [frame]), boxes)
    assert_shows_panorama(egoview.open_world(path), draw_panorama())


def test_vr180_video_is_positioned_by_its_bounds(tmp_path):
    frame = np.hstack([draw_panorama(seed)[:, 64:192] for seed in (0, 1)])
    boxes = make_v2_boxes(fields=(0, 0, 2**30, 2**30), stereo_mode=2)
    world = egoview.open_world(inject_metadata(write_video(tmp_path / "a.mp4", [frame]), boxes))
    assert_shows_panorama(world, draw_panorama(), poses=[(0, 0), (40, 10)])
    assert not world.render([0], [(180, 0)], 16).any()


def test_video_pose_levels_horizon(tmp_path):
    path = write_video(tmp_path / "a.mp4", [draw_panorama(pitch=25, roll=-40)])
    inject_metadata(path, make_v2_boxes(pitch=25, roll=-40))
    assert_shows_panorama(egoview.open_world(path), draw_panorama())


@pytest.mark.parametrize("name", ["cubemap", "mesh", "dual-fisheye", "insv", "VR180"])
def test_video_in_other_projection_is_refused_by_name(tmp_path, name):
    frames = {
        "dual-fisheye": np.pad(draw_fisheye(2, 0), ((0, 12), (0, 0), (0, 0))),
        "VR180": make_stereo(draw_panorama()[:, 64:192], 1),
    }
    path = write_video(tmp_path / "a.mp4", [frames.get(name, draw_photograph())] * 2)
    if name == "insv":
        path.rename(path.with_suffix(".insv"))
    elif name not in frames:
        inject_metadata(path, make_v2_boxes(b"cbmp" if name == "cubemap" else b"mshp", (0, 0)))
    for open_dataset in (egoview.open_world, egoview.open_clips):
        with pytest.raises(egoview.DataError, match=rf"a\.\w+: has the .*{name}"):
            open_dataset(tmp_path)


def test_untagged_video_is_classified_by_content(tmp_path):
    frames = [np.roll(draw_panorama(), 5 * index, 1) for index in range(4)]
    write_video(tmp_path / "mono.mp4", frames)
    write_video(tmp_path / "stereo.mp4", [make_stereo(frame, 0) for frame in frames])
    ordinary = write_video(tmp_path / "ordinary.mp4", list(map(draw_photograph, range(4))))
    for name in ("mono", "stereo"):
        assert egoview.open_clips(tmp_path / f"{name}.mp4", length=2).kind == "panoramas"
        assert_shows_panorama(egoview.open_world(tmp_path / f"{name}.mp4"), frames[0])
    assert egoview.open_clips(ordinary).kind == "video"
    assert len(egoview.open_world(ordinary, kind="panoramas")) == 4
    assert [entry.file for entry in egoview.open_clips(tmp_path).skipped] == ["ordinary.mp4"]


def test_spherical_video_among_recordings_is_skipped_and_named(tmp_path):
    write_video(tmp_path / "sphere.mp4", [draw_panorama()] * 2)
    for index in range(2):
        write_video(tmp_path / f"{index}.mp4", [draw_photograph(index)] * 2)
    clips = egoview.open_clips(tmp_path)
    assert len(clips) == 2
    (entry,) = clips.skipped
    assert entry.file == "sphere.mp4" and "360-degree" in entry.reason


def test_panoramas_of_one_video_share_label_and_split(tmp_path):
    for index in range(10):
        frames = [draw_panorama(2 * index + frame_index)[::2, ::2] for frame_index in range(2)]
        write_video(tmp_path / "ab"[index % 2] / f"walk {index}.mp4", frames)
    (tmp_path / "a" / "broken.mp4").write_bytes(b"not a video")
    world = egoview.open_world(tmp_path, kind="panoramas")
    assert (len(world), list(world.classes)) == (20, ["a", "b"])
    assert [entry.file for entry in world.skipped] == ["a/broken.mp4"]
    assert len(set(world.splits)) > 1
    for values in (world.splits, world.labels, world.scene_index.linked_groups):
        assert list(values[::2]) == list(values[1::2])


@pytest.mark.parametrize(
    ("filename", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.mts", "libx264"), ("a.avi", "mpeg4")],
)
def test_sampled_frames_match_sequential_decoding(tmp_path, filename, codec):
    frames = [np.full((16, 32, 3), 2 * index, np.uint8) for index in range(120)]
    path = write_video(tmp_path / filename, frames, codec)
    samples = video_sampling.select_frame_samples(path)
    assert [sample.frame_index for sample in samples] == list(range(0, 120, 10))
    expected = [image for image, _ in videos.read_video(path, 16)][::10]
    for subset in (slice(None), slice(5, None, 3)):
        actual = list(video_sampling.read_sampled_frames(path, samples[subset], 16))
        np.testing.assert_array_equal(actual, expected[subset])


def test_long_video_is_sampled_up_to_limit_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(video_sampling, "MAX_SAMPLE_COUNT", 40)
    frames = [np.full((16, 32, 3), 3 * index, np.uint8) for index in range(80)]
    world = egoview.open_world(write_video(tmp_path / "a.mp4", frames, fps=1), kind="panoramas")
    colors = world.render(range(40), [(0, 0)] * 40, 8).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(colors, 6 * np.arange(40), atol=2.5)


def test_second_open_reads_no_video(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", [draw_panorama()] * 2)
    egoview.open_world(tmp_path)
    monkeypatch.setattr(av, "open", None)
    monkeypatch.setattr(PanoramaFileAssets, "build_assets", None)
    assert len(egoview.open_world(tmp_path)) == 2


def test_codec_threads_are_shared_between_parallel_files(tmp_path, monkeypatch):
    for module in (thread_pool, memory_budget):
        monkeypatch.setattr(module, "get_thread_count", lambda: 4)
    path = write_video(tmp_path / "a.mp4", [draw_photograph()])

    def read_thread_count(_):
        with videos.open_video_stream(path) as stream:
            return stream.codec_context.thread_count

    for file_count, expected in ((1, 4), (2, 2), (5, 1)):
        counts = memory_budget.map_with_memory_budget(
            read_thread_count, range(file_count), lambda _: 1, lambda _: 0
        )
        assert set(counts) == {expected}


@pytest.mark.parametrize("image_format", ["jpeg", "png", "webp", "tiff", "avif", "heif"])
def test_gpano_pose_levels_horizon_in_each_format(image_format):
    xmp = make_xmp({"PoseHeadingDegrees": 77, "PosePitchDegrees": 30.5, "PoseRollDegrees": -50})
    options = {"tiffinfo": {700: xmp}} if image_format == "tiff" else {"xmp": xmp, "quality": 95}
    if image_format == "png":
        options = {"pnginfo": PngInfo()}
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp.decode())
    data = encode_image(draw_panorama(pitch=30.5, roll=-50), image_format, **options)
    assert get_mean_error(decode_panorama([data]), draw_panorama()) < 3


def test_gpano_pose_signs_follow_specification():
    image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    image[62:66, 126:130, 0] = image[62:66, 190:194, 1] = 255  # The center, and 90 degrees right.

    def find_elevation(tags, channel):
        leveled = decode_panorama([encode_image(image, "jpeg", xmp=make_xmp(tags))])
        return 90 - 180 * (leveled[..., channel].max(axis=1).argmax() + 0.5) / HEIGHT

    assert find_elevation({"PosePitchDegrees": 30}, 0) == pytest.approx(30, abs=3)
    # The horizon turns counterclockwise in the image, so it passes above the point on the right.
    assert find_elevation({"PoseRollDegrees": 30}, 1) == pytest.approx(-30, abs=3)


def test_gpano_pose_applies_to_partial_panorama_in_elements():
    tags = {
        "FullPanoWidthPixels": "256.0",
        "CroppedAreaLeftPixels": 80,
        "CroppedAreaTopPixels": 16,
        "CroppedAreaImageWidthPixels": 120,
        "CroppedAreaImageHeightPixels": 90,
        "PosePitchDegrees": "-1e1",
        "PoseRollDegrees": "+20",
    }
    xmp = make_xmp(tags, "<GPano:{0}>\n{1}\n</GPano:{0}>").replace(b"GPano", b"ns1")
    image = draw_panorama(pitch=-10, roll=20)[16:106, 80:200]
    actual = decode_panorama([encode_image(image, "jpeg", xmp=xmp, quality=95)])
    assert get_mean_error(actual[44:84, 110:160], draw_panorama()[44:84, 110:160]) < 3
    assert not actual[44:84, :30].any()


@pytest.mark.parametrize("tag", [{"ProjectionType": "cylindrical"}, {"PoseRollDegrees": "NaN"}])
def test_unusable_gpano_tag_is_refused_by_value(tag):
    with pytest.raises(egoview.DataError, match=next(iter(tag.values()))):
        decode_panorama([encode_image(draw_panorama(), "jpeg", xmp=make_xmp(tag))])


@pytest.mark.parametrize("image_format", ["avif", "heif"])
def test_heif_family_orientation_is_applied_once(tmp_path, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encode_image(np.rot90(draw_panorama()), image_format, exif=exif.tobytes(), quality=90)
    (tmp_path / f"a.{image_format}").write_bytes(data)
    assert images.read_image_size(tmp_path / f"a.{image_format}") == (WIDTH, HEIGHT)
    assert_shows_panorama(egoview.open_world(tmp_path), draw_panorama())
    assert "HEIF" not in Image.OPEN
    assert (AvifImagePlugin.DEFAULT_MAX_THREADS, pillow_heif.options.DECODE_THREADS) == (0, 4)


def test_ten_bit_heic_is_scaled_to_eight_bits():
    file = io.BytesIO()
    pixels = draw_panorama().astype(np.uint16) * 257
    pillow_heif.from_bytes("RGB;16", (WIDTH, HEIGHT), pixels.tobytes()).save(file, quality=90)
    assert pillow_heif.open_heif(file, convert_hdr_to_8bit=False).info["bit_depth"] == 10
    assert get_mean_error(images.decode_image(file.getvalue()), draw_panorama()) < 3


@pytest.mark.parametrize("image_format", ["avif", "heif"])
def test_heif_family_obeys_pixel_limit(monkeypatch, image_format):
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 4000)
    with pytest.raises(egoview.DataError, match="the limit is 4,000 pixels"):
        images.decode_image(encode_image(draw_panorama()[:64, :64], image_format))


def test_heic_without_extra_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "a.HEIC").write_bytes(encode_image(draw_panorama()[:64, :64], "heif"))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(egoview.DataError, match=r"a\.HEIC: .*\[heif\]"):
        egoview.open_world(tmp_path)


@pytest.mark.parametrize(
    ("names", "up_turns", "down_turns"),
    [
        ("sky_ft sky_rt sky_bk sky_lf sky_up sky_dn", 0, 0),
        ("sky_ft sky_lf sky_bk sky_rt sky_up sky_dn", 1, 3),
        ("desertft desertlf desertbk desertrt desertup desertdn", 3, 2),
        ("front left back right up down", 2, 0),
    ],
)
def test_skybox_is_arranged_by_its_seams(tmp_path, save_image, names, up_turns, down_turns):
    faces = py360convert.e2c(draw_panorama(), 64, cube_format="list")
    faces[4:] = np.rot90(faces[4], up_turns), np.rot90(faces[5], down_turns)
    for name, face in zip(names.split(), faces, strict=True):
        save_image(tmp_path / f"{name}.tga", face)
    assert_shows_panorama(egoview.open_world(tmp_path), draw_panorama(), poses=[*POSES, (9, -70)])


def test_skybox_may_have_blank_down_face():
    faces = py360convert.e2c(draw_panorama(), 64, cube_format="list")
    faces[5] = np.zeros_like(faces[5])
    panorama = decode_panorama(list(map(encode_image, faces)), is_skybox=True)
    assert get_mean_error(panorama[:80], draw_panorama()[:80]) < 3


@pytest.mark.parametrize(("face_index", "message"), [(1, "side faces"), (4, "up face")])
def test_skybox_with_foreign_face_is_refused(tmp_path, save_image, face_index, message):
    faces = py360convert.e2c(draw_panorama(), 64, cube_format="list")
    faces[face_index] = draw_photograph()[:64, :64]
    for name, face in zip(("ft", "rt", "bk", "lf", "up", "dn"), faces, strict=True):
        save_image(tmp_path / f"sky_{name}.png", face)
    with pytest.raises(egoview.DataError, match=f"skybox whose {message}"):
        egoview.open_world(tmp_path)


@pytest.mark.parametrize("size", [(256, 256), (512, 128), (256, 128)])
def test_stereo_panorama_gives_first_eye(tmp_path, save_image, size):
    stereo = make_stereo(draw_panorama(), axis=int(size == (512, 128)))
    save_image(tmp_path / "a.png", cv2.resize(stereo, size, interpolation=cv2.INTER_AREA))
    assert_shows_panorama(egoview.open_world(tmp_path), draw_panorama())


def test_stereo_panoramas_named_like_views_are_panoramas(tmp_path, save_image):
    for index in range(2):
        save_image(tmp_path / f"house1_0{index}.png", make_stereo(draw_panorama(index), axis=0))
    assert egoview.open_world(tmp_path).kind == "panoramas"


def test_untagged_vr180_image_is_refused_by_name():
    with pytest.raises(egoview.DataError, match="VR180"):
        decode_panorama([encode_image(make_stereo(draw_panorama()[:, 64:192], 1))])


@pytest.mark.parametrize("surround", [0, 128, 255, "noise"])
@pytest.mark.parametrize("padding", [(0, 0), (12, 0), (48, 20)])
@pytest.mark.parametrize(("circle_count", "name"), [(1, "circular"), (2, "dual")])
def test_fisheye_is_refused_by_name(tmp_path, save_image, surround, padding, circle_count, name):
    if surround == "noise":
        surround = np.random.default_rng(0).normal(40, 20, (96, 96 * circle_count, 3))
    rows, columns = padding if circle_count == 2 else (0, padding[0])
    image = np.pad(draw_fisheye(circle_count, surround), ((0, rows), (columns, columns), (0, 0)))
    save_image(tmp_path / "a" / "b.png", image)
    with pytest.raises(egoview.DataError, match=f"b.png: is a {name}.fisheye"):
        egoview.open_clips(tmp_path)


def test_dark_and_synthetic_panoramas_are_neither_fisheye_nor_stereo():
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    panorama = draw_panorama()
    patterns = [
        0 * x,
        x,
        y,
        255 * ((x // 16 + y // 16) % 2),
        200 * (x % 128 < 64),
        128 + 100 * np.sin(x * np.pi / 64),
        255 * (np.hypot(x % 128 - 64, y - 64) < 10),
        np.random.default_rng(0).integers(256, size=x.shape),
    ]
    for image in [
        panorama // 16,
        panorama * (panorama > 170),
        panorama * (y < 100)[..., None],
        panorama * (abs(y - 64) < 40)[..., None],
        *(np.dstack([pattern] * 3).astype(np.uint8) for pattern in patterns),
    ]:
        assert (detect_fisheye(image), detect_stereo_layout(image)) == (None, None)


def test_is_equirectangular_needs_seam_and_poles():
    assert is_equirectangular(draw_panorama())
    assert not is_equirectangular(draw_panorama()[:, :200])
    assert not is_equirectangular(draw_panorama()[40:88])
    assert not is_equirectangular(np.zeros((HEIGHT, WIDTH, 3), np.uint8))


def test_real_photographs_are_neither_fisheye_nor_stereo(real_data_directory):
    for name in ("sun360-rooms", "scene15", "cifar10", "eth80"):
        files = sorted((real_data_directory / name).rglob("*.jpg"))
        for file in files[:: len(files) // 40]:
            image = images.decode_image(file.read_bytes())
            assert (detect_fisheye(image), detect_stereo_layout(image)) == (None, None), file


def test_nerfstudio_capture_gives_listed_frames_and_own_split(tmp_path, save_image):
    names = [f"images/frame_{index}.png" for index in range(3)]
    for index, name in enumerate(names):
        for directory in ("images", "images_2", "masks"):
            save_image(tmp_path / name.replace("images", directory), draw_panorama(index)[::4, ::4])
    frames = [{"file_path": name, "transform_matrix": np.eye(4).tolist()} for name in names]
    transforms = {"camera_model": "EQUIRECTANGULAR", "frames": frames}
    (tmp_path / "transforms.json").write_text(json.dumps(transforms))
    world = egoview.open_world(tmp_path)
    assert (len(world), len(world.classes), len(set(world.splits))) == (3, 0, 1)
    assert [entry.file.split("/")[0] for entry in world.skipped] == ["masks"] * 3
    assert egoview.open_clips(tmp_path, length=2).kind == "panoramas"
    transforms |= {"train_filenames": names[:2], "test_filenames": names[2:]}
    (tmp_path / "transforms.json").write_text(json.dumps(transforms))
    assert list(egoview.open_world(tmp_path, "test").names) == ["images/frame_2"]


@pytest.fixture(scope="module")
def fuzzing_samples(tmp_path_factory):
    image = draw_panorama()[::4, ::4]
    path = write_video(tmp_path_factory.mktemp("samples") / "a.mp4", [image] * 3)
    inject_metadata(path, make_v2_boxes(fields=(9, 9, 2**29, 9), stereo_mode=1, pitch=5))
    xmp = make_xmp({"PosePitchDegrees": 10, "PoseRollDegrees": 20})
    return {
        "a.mp4": path.read_bytes(),
        "a.mkv": convert_to_matroska(path).read_bytes(),
        "a.avif": encode_image(image, "avif", xmp=xmp),
        "a.heic": encode_image(image, "heif", xmp=xmp),
        "a.jpg": encode_image(image, "jpeg", xmp=xmp),
        "a.tga": encode_image(image, "tga", compression="tga_rle"),
    }


@pytest.mark.parametrize("filename", ["a.mp4", "a.mkv", "a.avif", "a.heic", "a.jpg", "a.tga"])
@settings(max_examples=10)
@given(
    edits=st.lists(
        st.tuples(st.integers(-1100, 700), st.binary(max_size=4)), min_size=1, max_size=3
    )
)
def test_corrupted_file_gives_panoramas_or_data_error(
    tmp_path_factory, fuzzing_samples, filename, edits
):
    data = bytearray(fuzzing_samples[filename])
    for position, replacement in edits:
        start = position % len(data)
        data[start : start + len(replacement)] = replacement
    path = tmp_path_factory.mktemp("corrupted") / filename
    path.write_bytes(data)
    with suppress(egoview.DataError):
        assert egoview.open_world(path, kind="panoramas").render([0], [(0, 0)], 8).shape[0] == 1
