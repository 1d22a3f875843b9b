"""The result of searching a path for recordings."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError, EgoviewError
from egoview.envs.recordings.recording import ROBOT_KINDS, Recording


@dataclass
class DiscoveredRecordings:
    """The recordings at `path`, and the files that were skipped. It is false if there are none.

    Attributes:
        errors: Why recordings were skipped. The first is raised if no recording is usable.
        files: All files below `path`, if it is a directory.
        used_files: The files and directories that are accounted for, apart from the recordings'.
        camera_names: All cameras of the recordings. `select_cameras` sets it.
        selected_cameras: The selected camera of each rig. `select_cameras` sets it.
        excluded_split: A split that is not part of "all", as "test" if train.csv was opened beside
            test.csv. `label_recordings` sets it.
    """

    path: Path
    recordings: list[Recording] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    errors: list[EgoviewError] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    used_files: set[Path] = field(default_factory=set)
    camera_names: list[str] = field(default_factory=list)
    selected_cameras: list[str] = field(default_factory=list)
    excluded_split: str = ""

    def __bool__(self) -> bool:
        return bool(self.recordings)

    @cached_property
    def root(self) -> Path:
        """`path` if it is a directory, and otherwise its parent."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def kind(self) -> str:
        """The kinds of the recordings, such as "frames and video"."""
        return " and ".join(sorted({recording.kind for recording in self.recordings}))

    @property
    def has_pan_tilt_log(self) -> bool:
        """Whether any log has pan and tilt as its poses."""
        return any(recording.log and recording.log.is_pan_tilt for recording in self.recordings)

    @property
    def has_robot_dataset(self) -> bool:
        """Whether any recording is from a format whose images are never the views of an object."""
        return any(item.stream or item.kind in ROBOT_KINDS for item in self.recordings)

    @property
    def unused_columns(self) -> list[str]:
        """The distinct names of the logs' numeric columns that are not used."""
        logs = [recording.log for recording in self.recordings if recording.log]
        return list(dict.fromkeys(name for log in logs for name in log.unused_columns))

    @property
    def notes(self) -> list[str]:
        """The distinct notes of the recordings."""
        notes = (note for recording in self.recordings for note in recording.notes)
        return list(dict.fromkeys(notes))

    def skip_file(self, file: Path, reason: object) -> None:
        """Record that `file` is not used."""
        if file.is_relative_to(self.root):
            file = file.relative_to(self.root)
        self.skipped.append(SkippedFile(file.as_posix(), str(reason)))

    def skip_error(self, file: Path, error: EgoviewError) -> None:
        """Record that the recording which `file` describes is skipped because of `error`."""
        if any(str(error) == str(other) for other in self.errors[-1:]) and file in self.used_files:
            return
        self.errors.append(error)
        self.used_files.add(file)
        reason = str(error).removeprefix(f"{file}: ").removeprefix(f"{file}, ")
        self.skip_file(file, reason)

    def make_empty_error(self) -> EgoviewError:
        """Return the error that says why no recording is usable. Something must be skipped."""
        if self.errors:
            return self.errors[0]
        return DataError(f"{self.root / self.skipped[-1].file}: {self.skipped[-1].reason}")
