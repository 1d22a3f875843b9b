"""Videos and image sequences, with and without CSV logs."""

import tracemalloc
from fractions import Fraction
from itertools import product

import av
import gymnasium as gym
import numpy as np
import pytest

import egoview
from egoview.core.formatting import use_command_line_spelling
from egoview.envs.formats.videos import write_video
from egoview.envs.recordings.options import LogOptions, create_log_options, parse_log_options

FRAME_COUNT = 12
ALL_FRAME_IDS = list(range(FRAME_COUNT))


def make_gray_image(intensity, size=(16, 16)):
    return np.full((*size, 3), intensity, np.uint8)


def decode_frame_ids(clips):
    """Return the id of each frame. Frame i is written with the intensity 10 * i."""
    return np.rint(clips.frames[:].mean(axis=(1, 2, 3)) / 10).astype(int).tolist()


def compute_yaw_steps(clips):
    """Return the yaw in degrees between consecutive frames."""
    return np.degrees(clips.motion(*clips.pairs())[:, 3]).round(3).tolist()


def make_csv(header, make_row, row_count=FRAME_COUNT):
    rows = (",".join(map(str, make_row(index))) for index in range(row_count))
    return "\n".join([header, *rows]) + "\n"


@pytest.fixture
def open_sequence(tmp_path, save_image):
    """A function that writes an image sequence and an optional log, and opens them."""

    def write_and_open(log=None, path_template="img/{}.png", **options):
        for index in range(FRAME_COUNT):
            save_image(tmp_path / path_template.format(index), make_gray_image(10 * index))
        if log is not None:
            (tmp_path / "log.csv").write_bytes(log if isinstance(log, bytes) else log.encode())
        return egoview.open_clips(tmp_path, size=8, **options)

    return write_and_open


@pytest.fixture
def open_video(tmp_path):
    """A function that writes a video at 10 fps and an optional log, and opens them."""

    def write_and_open(log=None, **options):
        frames = [make_gray_image(10 * index) for index in range(FRAME_COUNT)]
        write_video(tmp_path / "v.mp4", frames, (16, 16), 10)
        if log is not None:
            (tmp_path / "v.csv").write_text(log, "utf-8")
        return egoview.open_clips(tmp_path, size=8, **options)

    return write_and_open


def make_driving_log(time_column, format_time):
    return make_csv(
        f"image,{time_column},steering,throttle",
        lambda i: (f"img/{i}.png", format_time(i), i / 10, 0.5),
    )


def format_twelve_hour_time(index):
    time_of_day = "12:59:59" if index < 6 else "1:00:00"
    return f"1/31/2024 {time_of_day}.{(70 + 5 * index) % 100:02} PM"


PLAIN_LOG = make_driving_log("time", lambda i: i / 20)
LOG_VARIANTS = {
    "semicolons and decimal commas": PLAIN_LOG.replace(",", ";")
    .replace("0.", "0,")
    .replace("0,png", "0.png"),
    "row of units": PLAIN_LOG.replace("throttle\n", "throttle\n,[s],,%\n"),
    "empty column": PLAIN_LOG.replace("throttle", "throttle,brake"),
    "reordered columns": make_csv(
        "throttle,steering,time,image", lambda i: (0.5, i / 10, i / 20, f"img/{i}.png")
    ),
    "thousands separators": make_driving_log("time_ms", lambda i: f'"{10**6 + 50 * i:,}"'),
    "tabs": PLAIN_LOG.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + PLAIN_LOG.replace("\n", "\r\n"),
    "UTF-16": PLAIN_LOG.encode("utf-16"),
    "uppercase": PLAIN_LOG.upper(),
    "blank rows and title": "Drive 7\n\n" + PLAIN_LOG.replace("\n", "\n,,,\n\n"),
    "Windows paths": PLAIN_LOG.replace("img/", "C:\\Users\\me\\run 1\\img\\"),
    "file names only": PLAIN_LOG.replace("img/", ""),
    "spaces and units": PLAIN_LOG.replace(",", " , ").replace("time", "Time (s)"),
    "ISO dates": make_driving_log("timestamp", lambda i: f"2024-02-29T23:59:59.{50 * i:03}Z"),
    "local dates": make_driving_log("timestamp", lambda i: f"01/02/2024 9:00:00.{50 * i:03}"),
    "multiline header": PLAIN_LOG.replace("time", '"Time\n(s)"'),
    "repeated unit": PLAIN_LOG.replace("time", "time_s").replace("throttle\n", "throttle\n,s,,\n"),
    "dashes and totals": PLAIN_LOG + "---,-,,-\nTotal,,6.6,6\n",
    "Excel minutes and seconds": make_driving_log("time", lambda i: f"05:07.{5 * i:02}"),
    "12-hour clock": make_driving_log("time", format_twelve_hour_time),
    "underscore dates": make_driving_log("time", lambda i: f"2018_07_16_17_12_27_{50 * i:03}"),
    "Unix milliseconds": make_driving_log("timestamp", lambda i: 1637997839367 + 50 * i),
}


@pytest.mark.parametrize("variant", LOG_VARIANTS)
def test_log_variants_give_same_clips(open_sequence, variant):
    clips = open_sequence(LOG_VARIANTS[variant])
    assert decode_frame_ids(clips) == ALL_FRAME_IDS
    assert clips.command_names == ["steering", "throttle"]
    assert np.allclose(clips.times, np.arange(FRAME_COUNT) / 20)
    assert np.allclose(clips.commands(2, 5), [0.9, 1.5])
    with pytest.raises(ValueError, match="no camera pose"):
        clips.motion(0, 1)


@pytest.mark.parametrize("key_column", ["file", "frame", "battery"])
def test_missing_frame_keeps_alignment_and_its_command(tmp_path, open_sequence, key_column):
    def make_row(index):
        keys = {"file": f"img/{index}.png", "frame": index, "battery": 7}
        return keys[key_column], index * index, index

    open_sequence(make_csv(f"{key_column},yaw_deg,steering", make_row))
    (tmp_path / "img/4.png").unlink()
    clips = egoview.open_clips(tmp_path)
    assert decode_frame_ids(clips)[3:5] == [3, 5]
    assert compute_yaw_steps(clips)[2:5] == [5, 16, 11]
    assert clips.commands(3, 4).tolist() == [3 + 4]
    assert [entry.file for entry in clips.skipped] == ["img/4.png"]


def test_missing_image_is_not_taken_from_other_directory(tmp_path, save_image):
    for index in range(4):
        save_image(tmp_path / f"a/{index}.png", make_gray_image(10 * index))
        save_image(tmp_path / f"b/{index}.png", make_gray_image(100 + 10 * index))
    (tmp_path / "b/2.png").unlink()

    def make_row(index):
        clip_name = "ab"[index // 4]
        return clip_name, f"D:\\x\\{clip_name}\\{index % 4}.png", 0

    (tmp_path / "log.csv").write_text(make_csv("clip,file,steering", make_row, 8))
    clips = egoview.open_clips(tmp_path)
    assert decode_frame_ids(clips) == [0, 1, 2, 3, 10, 11, 13]
    assert clips.bounds.tolist() == [0, 4, 7]


def test_headerless_udacity_log_gets_gaps_from_filenames(tmp_path, save_image):
    rows = []
    for index in range(FRAME_COUNT):
        second = 36 if index > 6 else 27
        filename_end = f"2018_07_16_17_12_{second}_{70 * index:03}.jpg"
        paths = [f"C:\\t\\IMG\\{camera}_{filename_end}" for camera in ("center", "left", "right")]
        rows.append(",".join([*paths, f"{index / 10},1,0,30.1"]))
        save_image(tmp_path / f"IMG/center_{filename_end}", make_gray_image(10 * index))
        save_image(tmp_path / f"IMG/left_{filename_end}", make_gray_image(255))
    (tmp_path / "driving_log.csv").write_text("\n".join(rows))
    clips = egoview.open_clips(tmp_path)
    assert decode_frame_ids(clips) == ALL_FRAME_IDS
    assert clips.command_names == ["steering", "throttle", "brake"]
    with pytest.raises(ValueError, match="gap"):
        clips.commands(6, 7)


def make_circle_row(index):
    """Return file, x, y and yaw on a counterclockwise circle of radius 10 m.

    The yaw increases by 5 degrees per frame, and wraps around at 360.
    """
    yaw = 330 + 5 * index
    heading = np.radians(yaw)
    return f"img/{index}.png", 10 * np.sin(heading), -10 * np.cos(heading), yaw % 360


def make_camera_axes_circle_row(index):
    file, x, y, yaw = make_circle_row(index)
    return file, x, y, 90 - yaw


def make_cm_rad_circle_row(index):
    file, x, y, yaw = make_circle_row(index)
    return file, 100 * x, 100 * y, np.radians(yaw)


def make_quaternion_circle_row(index):
    file, x, y, yaw = make_circle_row(index)
    half_angle = np.radians(yaw / 2)
    return file, x, y, 0, 0, np.sin(half_angle), np.cos(half_angle)


@pytest.mark.parametrize(
    ("header", "make_row", "options"),
    [
        ("Path,X_Position,Y_Position,Yaw,SteerAngle", lambda i: (*make_circle_row(i), 0), {}),
        ("file,x,y,yaw", make_circle_row, {}),
        ("file,x,z,yaw", make_camera_axes_circle_row, {}),
        ("file,x [cm],y [cm],theta (rad)", make_cm_rad_circle_row, {}),
        ("file,x,y,qx,qy,qz,qw", make_quaternion_circle_row, {}),
        ("pic,e,n,psi", make_circle_row, {"columns": "file=pic,x=e,y=-n,yaw=-psi", "axes": "ned"}),
        ("", make_circle_row, {"columns": {"file": 1, "x": 2, "y": 3, "yaw": 4}}),
    ],
)
def test_pose_conventions_give_same_left_turn(open_sequence, header, make_row, options):
    clips = open_sequence(make_csv(header, make_row), **options)
    angle = np.radians(5)
    expected_motion = [-10 * (1 - np.cos(angle)), 0, 10 * np.sin(angle), -angle, 0, 0]
    assert np.allclose(clips.motion(*clips.pairs()), expected_motion, atol=1e-6)


@pytest.mark.parametrize(
    ("header", "make_row", "question", "options"),
    [
        ("yaw", lambda i: [i / 4], "degrees or in radians", {"units": "rad"}),
        ("time,steering", lambda i: [50 * i, 0], "in what unit is the time", {"units": "ms"}),
        ("x,y,z,yaw", lambda i: [0, 0, -i, 9 * i], "which axes", {"axes": "camera"}),
        ("x,y,z,yaw", lambda i: [i, 0, -i / 9, i], "which axes", {"axes": "ned", "units": "deg"}),
        ("x,y,psi,steering", lambda i: [i, 0, 0, 0], "which of x, y, psi", {"columns": "yaw=psi"}),
        ("qx,qy,qz,qw", lambda i: [0, 0, 0, 1], "which axes", {"axes": "robot"}),
        ("servo,pwm", lambda i: [i, 1], "which of servo, pwm", {"columns": "steering=servo"}),
        ("steer,steering", lambda i: [i, 1], "steer or steering", {"columns": "steering=steer"}),
    ],
)
def test_ambiguous_log_raises_until_option_is_given(
    open_sequence, header, make_row, question, options
):
    log = make_csv(f"file,{header}", lambda i: [f"img/{i}.png", *make_row(i)])
    with pytest.raises(egoview.DataError, match=f"log.csv.*{question}.*\\?"):
        open_sequence(log)
    clips = open_sequence(log, **options)
    assert clips.posed.all() or clips.commanded.all()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (PLAIN_LOG.replace("0.25,", "0.01,"), "line 7: the times are out of order"),
        (PLAIN_LOG.replace("0.25,", "soon,"), "line 7: time must be a number .*, got 'soon'"),
        (PLAIN_LOG.replace("0.25,0.5", "0.25,NaN"), "line 7: steering must be .*, got 'NaN'"),
        (PLAIN_LOG.replace("0.25,0.5", "0.25,"), "line 7: steering must be .*, got ''"),
        (PLAIN_LOG.replace("0.25,0.5", '0.25,"1,500"'), "line 7: is the comma in '1,500' decimal"),
        (
            make_csv("file,time_ms,steering", lambda i: (f"img/{i}.png", f'"1,{i:02}0"', 0)),
            "line 2: is the comma in '1,000' decimal",
        ),
        (
            make_csv("file;time_ms;steering", lambda i: [f"img/{i}.png;1.{i:02}0;0,5"]),
            r"line 2: is the point in '1\.000' decimal",
        ),
        (PLAIN_LOG.replace("0.25,", "0,25,"), "line 7: has 5 cells"),
        (PLAIN_LOG.replace("img/", "other/x"), "line 2: matches no frame"),
        (make_csv("file,steering", lambda i: ("img", 0)), "line 2: matches no frame"),
        (make_csv("steering,throttle", lambda i: (0, 1), 7), "line 2: its 7 rows match no frame"),
        (
            make_csv("file,time,steering", lambda i: (f"img/{i}.png", "1.638E+12", 0)),
            "line 3.*round",
        ),
        (PLAIN_LOG.replace("img/5", "img/é").encode("cp1252"), "line 7: is not valid UTF-8"),
    ],
)
def test_invalid_log_error_names_line(open_sequence, log, message):
    with pytest.raises(egoview.DataError, match=f"log.csv, {message}"):
        open_sequence(log)


def test_log_is_interpolated_to_frame_times_and_shifted_by_lag(open_video):
    def make_row(index):
        wrapped_pan = (170 + 4 * index + 180) % 360 - 180
        return index * 0.04, wrapped_pan, int(index < 10)

    log = make_csv("time,pan,throttle", make_row, 30)
    clips = open_video(log)
    assert decode_frame_ids(clips) == ALL_FRAME_IDS
    assert compute_yaw_steps(clips) == [10] * 11
    assert np.allclose(clips.commands(*clips.pairs())[:, 0], [1] * 4 + [0] * 7)
    lagged_clips = open_video(log, lag=0.25)
    assert np.flatnonzero(~lagged_clips.posed).tolist() == [0, 1, 2]
    assert np.allclose(lagged_clips.commands([5, 6, 7], [6, 7, 8])[:, 0], [1, 0.5, 0])


def test_video_log_with_unix_times_requires_start(open_video):
    log = make_csv("timestamp,yaw", lambda i: (1700000000 + i / 25, i * i), 40)
    with pytest.raises(egoview.DataError, match=r"v\.csv, line 2.*At what time of the log"):
        open_video(log)
    assert compute_yaw_steps(open_video(log, start="first"))[:2] == [6.5, 18.5]
    assert compute_yaw_steps(open_video(log, start=1700000000.2))[0] == 56.5 - 25


@pytest.mark.parametrize(
    "log",
    [
        make_csv("yaw,note", lambda i: (10 * i, "a")),
        make_csv("frame,yaw", lambda i: (i + 1, 10 * i)),
        make_csv("frame,yaw", lambda i: (2 * i, 20 * i), 7),
        make_csv("time,yaw", lambda i: (0.5 + i / 10, 10 * i)),
        make_csv("timestamp,yaw", lambda i: (1700000000 + i / 10, 10 * i)),
    ],
)
def test_rows_match_video_frames_by_number_or_position(open_video, log):
    assert compute_yaw_steps(open_video(log)) == [10] * 11


def test_resampling_divides_displacements_and_holds_rates(open_video):
    clips = open_video(make_csv("time,step,turn,throttle", lambda i: (i / 2, 1, 10, 0.5), 4))
    assert clips.command_names == ["throttle", "step", "turn"]
    assert np.allclose(clips.commands(0, 10), [5, 2, 20])


def test_pause_in_log_is_gap_when_last_row_is_missing(open_video):
    def make_row(index):
        pause_seconds = 60 if index > 5 else 0
        return index, index / 10 + pause_seconds, 10 * index

    clips = open_video(make_csv("frame,time,yaw", make_row, FRAME_COUNT - 1))
    assert clips.stretch[5] != clips.stretch[6]


def test_one_based_images_match_zero_based_log(tmp_path, save_image):
    for index in range(FRAME_COUNT):
        save_image(tmp_path / f"{index + 1:04}.png", make_gray_image(10 * index))
    (tmp_path / "log.csv").write_text(make_csv("frame,yaw", lambda i: (i, i * i)))
    assert compute_yaw_steps(egoview.open_clips(tmp_path)) == list(range(1, 23, 2))
    (tmp_path / "log.csv").write_text(make_csv("frame,yaw", lambda i: (i, i * i), 8))
    with pytest.raises(egoview.DataError, match="which frame is frame 0"):
        egoview.open_clips(tmp_path)


@pytest.mark.parametrize(("column", "suffix"), [("file", ".mp4"), ("clip", "")])
def test_one_log_matches_several_videos_by_name(tmp_path, column, suffix):
    for index, name in enumerate("ab"):
        write_video(tmp_path / f"{name}.mp4", [make_gray_image(100 * index)] * 6, (16, 16), 10)
    log = make_csv(
        f"{column},time,yaw", lambda i: ("ba"[i // 6] + suffix, i % 6 / 10, i * (9 - i // 6))
    )
    (tmp_path / "all.csv").write_text(log)
    clips = egoview.open_clips(tmp_path)
    assert clips.names == ["a", "b"]
    assert compute_yaw_steps(clips) == [8] * 5 + [9] * 5


def test_episode_column_divides_video_into_clips(open_video):
    clips = open_video(
        make_csv("frame,episode,label,yaw", lambda i: (i, i // 4, "xy"[i // 8], 10 * (i % 4)))
    )
    assert clips.bounds.tolist() == [0, 4, 8, 12]
    assert clips.labels.tolist() == [0, 0, 1]
    assert decode_frame_ids(clips) == ALL_FRAME_IDS
    assert compute_yaw_steps(clips) == [10] * 9
    assert len(set(clips.hashes)) == 3


@pytest.mark.parametrize(("column", "clip_count"), [("clip", 2), ("note", 1)])
def test_label_spellings_merge_into_one_class(open_video, column, clip_count):
    labels = ["café"] * 7 + ["CAFE\u0301"] * 5
    log = make_csv(f"frame,{column},label,yaw", lambda i: (i, i // 7, labels[i], 10 * i))
    clips = open_video(log)
    assert (len(clips), clips.classes) == (clip_count, ["café"])


def test_run_directories_are_not_classes_and_previews_are_skipped(tmp_path, save_image):
    for run_index in range(3):
        directory = tmp_path / f"run{run_index}"
        for index in range(FRAME_COUNT):
            save_image(directory / f"img/{index}.png", make_gray_image(10 * index + run_index))
        (directory / "log.csv").write_text(PLAIN_LOG)
        write_video(directory / "preview.mp4", [make_gray_image(run_index)] * 4, (16, 16), 10)
    clips = egoview.open_clips(tmp_path, "test", hold_out="run1")
    assert (clips.names, clips.classes, len(clips.skipped)) == (["run1"], [], 3)


def test_sequences_are_ordered_by_seconds_and_grouped_by_camera(tmp_path, save_image):
    for index in range(FRAME_COUNT):
        image = make_gray_image(10 * index)
        save_image(tmp_path / f"timed/{9.5 + index / 10:.1f}.png", image)
        save_image(tmp_path / f"rig/cam{index % 2}_{index:04}.png", image)
    assert decode_frame_ids(egoview.open_clips(tmp_path / "timed")) == ALL_FRAME_IDS
    assert decode_frame_ids(egoview.open_clips(tmp_path / "rig")) == ALL_FRAME_IDS[::2]
    second_camera = egoview.open_clips(tmp_path / "rig", camera="cam1")
    assert decode_frame_ids(second_camera) == ALL_FRAME_IDS[1::2]


def test_filename_timestamps_of_unknown_unit_keep_order(tmp_path, save_image):
    for index in range(FRAME_COUNT):
        timestamp = 5 * 10**14 + index * 10**9 + index % 3
        save_image(tmp_path / f"{timestamp}.png", make_gray_image(10 * index))
    clips = egoview.open_clips(tmp_path)
    assert decode_frame_ids(clips) == clips.times.tolist() == ALL_FRAME_IDS


@pytest.mark.parametrize(
    ("name", "value"),
    [("lag", 0.2), ("columns", "yaw=psi"), ("units", "ms"), ("axes", "ned"), ("start", 0)],
)
def test_log_option_without_log_raises(open_video, name, value):
    with pytest.raises(ValueError, match=f"no CSV log that {name}="):
        open_video(**{name: value})


def test_log_options_keep_user_values_and_parse_them():
    options = LogOptions(columns=" Yaw = -psi,file=1", units="ms,cm", start=5)
    assert options.get_log_keywords() == {
        "columns": " Yaw = -psi,file=1",
        "units": "ms,cm",
        "axes": None,
        "lag": None,
        "fps": None,
        "start": 5,
        "camera": None,
    }
    parsed = parse_log_options(options)
    assert parsed.columns == {"yaw": "-psi", "file": "1"}
    assert parsed.unit_scales == {"time": 1e-3, "length": 0.01}
    assert (parsed.lag, parsed.start) == (0, "5")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"speed": 1}, "no option speed"),
        ({"columns": "yaw"}, "columns must be .*, got 'yaw'"),
        ({"units": "furlong"}, "units must be .*, got 'furlong'"),
        ({"units": "s,ms"}, "at most one unit of time"),
        ({"axes": "up"}, "axes must be one of"),
        ({"lag": np.nan}, "lag must be a finite number"),
        ({"fps": 0}, "fps must be"),
    ],
)
def test_create_log_options_rejects_invalid_keywords(keywords, message):
    with pytest.raises(ValueError, match=message):
        create_log_options(**keywords)


def test_video_keeps_variable_frame_times_and_applies_rotation(tmp_path):
    image = make_gray_image(0, (16, 32))
    image[:, :16] = 255
    with av.open(tmp_path / "phone.MOV", "w", "mov") as container:
        stream = container.add_stream("libx264", 100, {"bf": "0"})
        stream.codec_context.height, stream.codec_context.width = 16, 32
        stream.set_display_rotation(-90)
        for presentation_time in (0, 3, 7, 10, 13, 90, 93):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = presentation_time, Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    clips = egoview.open_clips(tmp_path, size=(32, 16))
    assert np.allclose(clips.times, [0, 0.03, 0.07, 0.1, 0.13, 0.9, 0.93])
    assert clips.stretch.tolist() == [0] * 5 + [1] * 2
    assert clips.frames[0, :14].min() > 200
    assert clips.frames[0, 18:].max() < 50


def test_corrupt_video_raises_alone_and_is_skipped_among_others(tmp_path, open_video):
    path = tmp_path / "cut.mp4"
    frames = np.random.default_rng(0).integers(256, size=(60, 16, 16, 3), dtype="u1")
    write_video(path, frames, (16, 16), 10)
    valid_data = path.read_bytes()
    for corrupt_data in (valid_data[: len(valid_data) // 2], b"junk" * 99, b""):
        path.write_bytes(corrupt_data)
        with pytest.raises(egoview.DataError, match=r"cut\.mp4: is a corrupt video"):
            egoview.open_clips(path)
    assert [entry.file for entry in open_video().skipped] == ["cut.mp4"]


def test_long_video_is_streamed_to_cache_and_decoded_once(tmp_path, monkeypatch):
    frames = (make_gray_image(index % 250, (96, 96)) for index in range(1500))
    write_video(tmp_path / "v.mp4", frames, (96, 96), 30)
    tracemalloc.start()
    clips = egoview.open_clips(tmp_path, size=96)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < np.prod(clips.frames.shape) / 8
    monkeypatch.setattr(av, "open", None)
    assert abs(egoview.open_clips(tmp_path, size=96).frames[1234].mean() - 234) < 3


def test_directories_give_labels_and_splits_without_leaking_duplicates(tmp_path):
    for index, (split, label, stem) in enumerate(product(("train", "test"), "ab", "12")):
        path = tmp_path / split / label / f"{stem}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, [make_gray_image(20 * index)] * 20, (16, 16), 10)
    (tmp_path / "test/b/2.mp4").write_bytes((tmp_path / "train/b/2.mp4").read_bytes())
    test_clips = egoview.open_clips(tmp_path, "test")
    assert (test_clips.classes, test_clips.labels.tolist()) == (["a", "b"], [0, 0, 1, 1])
    assert egoview.open_clips(tmp_path, "train").names == ["train/a/1", "train/a/2", "train/b/1"]
    assert len(egoview.open_clips(tmp_path, "test", hold_out="train/a/1")) == 5


def test_sequence_without_log_is_sorted_numerically(open_sequence):
    clips = open_sequence(path_template="walk/frame{}.png")
    assert decode_frame_ids(clips) == ALL_FRAME_IDS
    assert clips.timed is False
    assert not clips.posed.any()


def test_unrelated_images_are_recordings_only_on_request(tmp_path, write_noise_image):
    for label, index in product(("cat", "dog"), range(9)):
        write_noise_image(tmp_path / label / f"{index}.png", (8, 8))
    with pytest.raises(egoview.DataError, match="not video frames"):
        egoview.open_clips(tmp_path)
    assert len(egoview.open_clips(tmp_path, kind="recordings")) == 2


@pytest.fixture(scope="module")
def panorama_world():
    return egoview.open_world("room-panoramas", count=30)


@pytest.fixture
def pan_tilt_directory(tmp_path, panorama_world):
    """Videos and logs, in class directories, of a camera that pans between its limits in rooms."""
    directory = tmp_path / "pan-tilt"
    pans = np.linspace(-60, 60, 25)
    poses = np.c_[np.r_[pans, pans[::-1]], np.repeat([0, -30], 25)]
    log = make_csv("time,pan,tilt", lambda i: (i / 10, *poses[i]), 50)
    for scene_index in (0, 1, 10, 11, 20, 21):
        label = panorama_world.classes[panorama_world.labels[scene_index]]
        path = directory / label / f"{scene_index}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_video(path, panorama_world.render([scene_index] * 50, poses, 64), (64, 64), 10)
        path.with_suffix(".csv").write_text(log)
    return directory


def test_pan_tilt_recordings_open_as_view_set_with_azimuth_limits(
    pan_tilt_directory, panorama_world, tmp_path
):
    world = egoview.open_world(pan_tilt_directory)
    assert (world.kind, len(world), world.classes) == ("views", 6, ["bathroom", "bedroom"])
    image = world.render([0], [(-31, -28)])[0].astype(int)
    assert np.abs(image - panorama_world.render([0], [(-30, -30)])[0]).mean() < 5
    env = gym.make("egoview/PanoramaRecognition-v0", world=world)
    env.reset(options={"pose": (30, 0)})
    observation, *_, info = env.step([env.unwrapped.moves.tolist().index([60, 0]), 0])
    assert info["pose"].tolist() == [60, 0]
    assert observation["motion"] == pytest.approx([0, 0, 0, np.pi / 6, 0, 0])
    run = egoview.train(pan_tilt_directory, tmp_path / "run", steps=4)
    assert egoview.evaluate(run)["scenes"] == 2


def test_manifest_with_heading_column_is_not_log(tmp_path, write_noise_image):
    for index in range(FRAME_COUNT):
        write_noise_image(tmp_path / f"{index}.png")
    manifest = make_csv("file,label,heading", lambda i: (f"{i}.png", i % 2, i / 9))
    (tmp_path / "list.csv").write_text(manifest)
    assert egoview.open_world(tmp_path).kind == egoview.inspect(tmp_path)["kind"] == "panoramas"


def test_open_world_rejects_logged_frames_with_panorama_aspect(tmp_path, save_image):
    for index in range(FRAME_COUNT):
        save_image(tmp_path / f"img/{index}.png", make_gray_image(index, (8, 16)))
    (tmp_path / "log.csv").write_text(PLAIN_LOG)
    with pytest.raises(egoview.DataError, match="open_clips"):
        egoview.open_world(tmp_path)
    assert len(egoview.open_world(tmp_path / "img", kind="panoramas")) == FRAME_COUNT


@pytest.mark.parametrize(
    ("sign", "lag_frames", "verdict", "warning_count"),
    [(1, 0, "agrees", 0), (-1, 0, "wrong sign", 1), (1, 4, "Add 0.4 to --lag", 1)],
)
def test_inspect_checks_sign_and_lag_against_optical_flow(
    tmp_path, panorama_world, sign, lag_frames, verdict, warning_count
):
    pan_steps = np.convolve(np.random.default_rng(0).normal(0, 1.5, 126), np.ones(3), "valid")
    pans = np.cumsum(pan_steps)
    poses = np.c_[pans[4 - lag_frames :][:120], np.zeros(120)]
    write_video(tmp_path / "v.mp4", panorama_world.render([7] * 120, poses, 96), (96, 96), 10)
    log = make_csv("time,yaw_deg", lambda i: (i / 10, sign * pans[4 + i]), 120)
    (tmp_path / "v.csv").write_text(log)
    with use_command_line_spelling():
        report = egoview.inspect(tmp_path)
    assert (report["clips"], report["frames"]) == (1, 120)
    assert verdict in report["turning"]["verdict"]
    assert len(report["turning"]["warnings"]) == warning_count
    assert "--" not in egoview.inspect(tmp_path)["turning"]["verdict"]
    columns = "yaw=-yaw_deg" if sign < 0 else None
    corrected_report = egoview.inspect(tmp_path, lag=lag_frames / 10, columns=columns)
    assert corrected_report["turning"]["correlation"] > 0.95


def test_unused_column_is_named_in_warning(open_sequence, tmp_path, caplog):
    clips = open_sequence(make_csv("file,throttle,servo", lambda i: (f"img/{i}.png", 1, i)))
    assert clips.command_names == ["throttle"]
    assert "not used: servo" in caplog.text
    report = egoview.inspect(tmp_path, columns="steering=servo")
    assert (report["columns"]["steering"], report["unused"]) == ("servo", [])


def test_position_columns_without_orientation_raise(open_sequence):
    log = make_csv("file,px,py,psi", lambda i: (f"img/{i}.png", i, 0, 10))
    with pytest.raises(egoview.DataError, match="needs a yaw"):
        open_sequence(log, columns="x=px,y=py,yaww=psi")


def test_ros_topic_header_maps_to_commands(open_sequence):
    header = "%time,field.twist.twist.linear.x,field.twist.twist.angular.z"
    clips = open_sequence(make_csv(header, lambda i: (1_700_000_000 * 10**9 + i * 10**8, 2, -1)))
    assert clips.command_names == ["speed", "turn rate"]
    assert clips.commands(0, 1).tolist() == [2, -1]


def test_video_in_image_list_raises(tmp_path, save_image):
    save_image(tmp_path / "rgb/1.png", make_gray_image(0))
    (tmp_path / "rgb.txt").write_text("0.0 v.mp4\n0.1 rgb/1.png\n")
    with pytest.raises(egoview.DataError, match=r"video v\.mp4 among its images"):
        egoview.open_clips(tmp_path)


def test_label_only_log_divides_sequence_into_clips(open_sequence):
    clips = open_sequence(
        make_csv("frame,time,label", lambda i: (i, i / 10, "b" if i > 4 else "a"))
    )
    assert (clips.classes, clips.bounds.tolist()) == (["a", "b"], [0, 5, FRAME_COUNT])
    assert decode_frame_ids(clips) == ALL_FRAME_IDS
