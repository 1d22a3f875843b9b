"""The description of one recording and of its log, before any frame is decoded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from egoview.core.arrays import NDArray
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError
from egoview.envs.formats.csv_reader import CsvTable
from egoview.envs.formats.frame_streams import FrameStream
from egoview.envs.formats.videos import is_video
from egoview.envs.recordings.axes_candidates import AxesHypotheses

VIDEO_KIND = "video"
FRAMES_KIND = "frames"
GENERIC_KINDS = (VIDEO_KIND, FRAMES_KIND)
"""The kinds of recordings that follow no dataset's layout, such as KITTI's."""
LEROBOT_KIND = "lerobot"
DONKEY_KIND = "donkey"
ROBOT_KINDS = (LEROBOT_KIND, DONKEY_KIND)
EPISODIC_KINDS = (LEROBOT_KIND, "robomimic")
"""The kinds whose recordings are independent trials, which all look alike."""

type RecordingReader = Callable[[Path], Iterable["Recording | SkippedFile"]]
"""Returns the recordings that a file describes, and the unusable parts by their absolute paths.

If it raises `DataError` or `UsageError`, the file is skipped.
"""


@dataclass(frozen=True)
class BinaryTable:
    """Identifies the rows of a log that is not a text file, for error messages.

    Attributes:
        path: The file.
        row_count: The number of rows.
        row_name: What precedes a row's index in a message, such as "/odom message".
    """

    path: Path
    row_count: int
    row_name: str = "row"

    @property
    def rows(self) -> range:
        """The row indices."""
        return range(self.row_count)

    def make_error(self, row_index: int, reason: object) -> DataError:
        """Return an error that names the file and the row."""
        return DataError(f"{self.path}, {self.row_name} {row_index}: {reason}")


@dataclass
class MotionLog:
    """Camera poses and motor commands for R rows. A row is matched by its frame, or else its time.

    Attributes:
        table: The rows, for error messages.
        times: (R,) int64 nanoseconds, ascending.
        frames: (R,) each row's index in `Recording.files`, or its frame number; ascending.
        cameras: (R, 4, 4) camera-to-world matrices, in OpenCV's axes.
        commands: (R,) values for each command name.
        target_command_names: The commands that are absolute position targets.
        has_frame_numbers: Whether `frames` are numbers from the log, which may start at 1.
        start_time: The log's time in nanoseconds at the first frame, if the user gave it.
        is_pan_tilt: Whether the poses come from pan and tilt columns.
        column_names_by_role: The columns of a CSV log that have a role.
        unused_columns: The numeric columns of a CSV log that are not used.
        command_log: The commands, if they have other times than the poses.
        assumed_axes: The axes that `cameras` assume for a bag's poses, which `axes` can replace.
        axes_hypotheses: The alternatives to `cameras`, if a CSV log leaves its axes open.
        axes_warning: Says that the frames overruled the default axes, or is "".
    """

    table: CsvTable | BinaryTable
    times: NDArray | None = None
    frames: NDArray | None = None
    cameras: NDArray | None = None
    commands: dict[str, NDArray] = field(default_factory=dict)
    target_command_names: frozenset[str] = frozenset()
    has_frame_numbers: bool = False
    start_time: int | None = None
    is_pan_tilt: bool = False
    column_names_by_role: dict[str, str] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    command_log: "MotionLog | None" = None
    assumed_axes: str = ""
    axes_hypotheses: AxesHypotheses | None = None
    axes_warning: str = ""


@dataclass
class Recording:
    """One camera's F frames of an episode: a video, a stream in a container, or images.

    Recordings that differ in `camera`, and have the same `get_episode_key`, show one episode.

    Attributes:
        kind: One of `GENERIC_KINDS`, or the name of a dataset's layout.
        source_path: The directory, or the file without its suffix, that names the recording. Its
            parent directories may give the label and the split.
        files: The video, the files of the container, or the images in order, some of which may
            not exist.
        times: (F,) int64 nanoseconds, if the images have timestamps.
        frame_numbers: (F,) the images' numbers, or None if they are 0, 1, 2 and so on.
        log: The poses and commands, if there are any.
        is_metric: Whether positions are in meters.
        name: Distinguishes the clips that have the same `source_path`.
        label: The class name from the log or the manifest, or "".
        split: The split from the log or the manifest, or "".
        group_key: Recordings with the same key show the same scene, and share a split.
        scene_hash: The hash of the scene, if the recording was rendered from a world.
        is_excerpt: Whether the clip has only the frames that its log covers.
        stream: Reads the frames from `files`, if those are a container. Its times are on the
            log's clock.
        selected_times: (F,) int64 nanoseconds in the video or stream. If set, the clip has only
            the frames at these times.
        end_time: The nanoseconds in the video at which the next episode starts, if known.
        camera: The camera's name, or "" if the format has none.
        rig_cameras: Reads each other camera of a rig, by name. This camera is then the default.
        episode_path: Replaces `source_path`, if that contains the camera's name.
        related_paths: The other files and directories that the layout accounts for, which are
            therefore neither recordings nor reported as unused.
        group: The value of the log's group column, or "".
        notes: What `inspect` says about how the recording was read.
        reference: The camera whose files identify the episode, whichever camera is selected.
    """

    kind: str
    source_path: Path
    files: list[Path]
    times: NDArray | None = None
    frame_numbers: NDArray | None = None
    log: MotionLog | None = None
    is_metric: bool = True
    name: str = ""
    label: str = ""
    split: str = ""
    group_key: str = ""
    scene_hash: str = ""
    is_excerpt: bool = False
    stream: FrameStream | None = None
    selected_times: NDArray | None = None
    end_time: int | None = None
    camera: str = ""
    rig_cameras: Mapping[str, Callable[[], "Recording"]] = field(default_factory=dict)
    episode_path: Path | None = None
    related_paths: tuple[Path, ...] = ()
    group: str = ""
    notes: tuple[str, ...] = ()
    reference: "Recording | None" = None

    @property
    def is_image_sequence(self) -> bool:
        """Whether each of `files` is one frame."""
        if self.stream or self.kind == VIDEO_KIND:
            return False
        return self.selected_times is None or not is_video(self.files[0])

    @property
    def is_episode(self) -> bool:
        """Whether its dataset defines it as an independent episode."""
        # A NeRF capture's own splits are interleaved views of one scene.
        is_own_split = self.kind == "nerf" and bool(self.split)
        return (
            bool(self.scene_hash) or self.is_excerpt or is_own_split or self.kind in EPISODIC_KINDS
        )

    def get_episode_key(self) -> tuple[Path, str]:
        """Return a key that is equal for all cameras of one episode."""
        return self.episode_path or self.source_path, self.name

    @property
    def is_generic(self) -> bool:
        """Whether it neither follows a dataset's layout nor was written by `record`."""
        return self.kind in GENERIC_KINDS and not self.scene_hash
