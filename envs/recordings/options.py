"""The options that say how to read a log, as the user gives them and in parsed form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TypedDict, Unpack

from egoview.core.errors import UsageError
from egoview.core.geometry.pose_conversion import AXIS_CONVENTIONS
from egoview.core.validation import validate_choice, validate_positive_float
from egoview.envs.recordings.units import UNITS_BY_NAME, Quantity


class LogKeywords(TypedDict, total=False):
    """The fields of `LogOptions`, as keyword arguments."""

    columns: str | Mapping[str, str | int] | None
    units: str | Mapping[str, str] | None
    axes: str | None
    lag: float | None
    fps: float | None
    start: float | str | None
    camera: str | None


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """How to read recordings and their CSV logs, where the files are ambiguous.

    Attributes:
        columns: The role of each log column, as in "file=img,yaw=-psi,steering=servo". The roles
            are file, frame, time, clip, date, label, split, group, x, y, z, east, north, up, down,
            yaw, pitch, roll, qx, qy, qz, qw, pan and tilt; any other role is the name of a motor
            command. A column is a name, or a number counted from 1, and a leading minus negates it.
        units: The units of the log's times, angles and positions, as in "ms,rad,cm".
        axes: The axis convention of the log's poses: camera, robot, ned, compass or opengl.
        lag: The delay in seconds of the frames relative to the log.
        fps: The frame rate of image sequences that have no timestamps.
        start: The log's time at the first frame, or "first" for the time of its first row.
        camera: The camera to read in recordings that have several, by its full or partial name.
            By default the one that moves.
    """

    columns: str | Mapping[str, str | int] | None = None
    units: str | Mapping[str, str] | None = None
    axes: str | None = None
    lag: float | None = None
    fps: float | None = None
    start: float | str | None = None
    camera: str | None = None

    def get_log_keywords(self) -> LogKeywords:
        """Return all log options as keyword arguments, without the fields of a subclass."""
        return LogKeywords(
            columns=self.columns,
            units=self.units,
            axes=self.axes,
            lag=self.lag,
            fps=self.fps,
            start=self.start,
            camera=self.camera,
        )


@dataclass(frozen=True, kw_only=True)
class ParsedLogOptions:
    """Validated `LogOptions`, in the form that the readers use.

    `columns` maps lowercase roles to column names, and `unit_scales` maps each quantity to the
    size of its unit in seconds, radians or meters.
    """

    columns: dict[str, str] = field(default_factory=dict)
    unit_scales: dict[Quantity, float] = field(default_factory=dict)
    axes: str | None = None
    lag: float = 0.0
    fps: float | None = None
    start: str | None = None


def create_log_options(**keywords: Unpack[LogKeywords]) -> LogOptions:
    """Return `LogOptions`, or raise `UsageError` for an unknown keyword or an invalid value."""
    option_names = [option.name for option in fields(LogOptions)]
    if unknown_names := sorted(set(keywords) - set(option_names)):
        raise UsageError(
            f"there is no option {unknown_names[0]}; the log options are {', '.join(option_names)}"
        )
    options = LogOptions(**keywords)
    parse_log_options(options)
    return options


def parse_log_options(options: LogOptions) -> ParsedLogOptions:
    """Return the parsed form of `options`, or raise `UsageError` for an invalid value."""
    if options.axes is not None:
        validate_choice("axes", options.axes, AXIS_CONVENTIONS)
    if options.fps is not None:
        validate_positive_float("fps", options.fps)
    if options.camera is not None and not (
        isinstance(options.camera, str) and options.camera.strip()
    ):
        raise UsageError(f"camera must be the name of a camera, got {options.camera!r}")
    lag = 0.0 if options.lag is None else options.lag
    if not _is_finite_number(lag):
        raise UsageError(f"lag must be a finite number of seconds, got {lag!r}")
    return ParsedLogOptions(
        columns=_parse_columns(options.columns),
        unit_scales=_parse_units(options.units),
        axes=options.axes,
        lag=lag,
        fps=options.fps,
        start=None if options.start is None else str(options.start),
    )


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _parse_columns(columns: str | Mapping[str, str | int] | None) -> dict[str, str]:
    names_by_role = columns or {}
    if isinstance(names_by_role, str):
        assignments = (assignment.partition("=") for assignment in names_by_role.split(","))
        names_by_role = {role: name for role, _, name in assignments}
    if not isinstance(names_by_role, Mapping) or not all(
        str(name).strip() for name in names_by_role.values()
    ):
        raise UsageError(
            f'columns must be a dict or a string like "file=image,yaw=heading", got {columns!r}'
        )
    return {str(role).strip().lower(): str(name).strip() for role, name in names_by_role.items()}


def _parse_units(units: str | Mapping[str, str] | None) -> dict[Quantity, float]:
    entries = units.split(",") if isinstance(units, str) else units or {}
    unit_scales: dict[Quantity, float] = {}
    for entry in entries.values() if isinstance(entries, Mapping) else entries:
        name = str(entry).split("=")[-1].strip().lower()
        if name not in UNITS_BY_NAME:
            raise UsageError(
                f"units must be among s, ms, us, ns, days, deg, rad, m, cm, mm, got {name!r}"
            )
        unit = UNITS_BY_NAME[name]
        if unit_scales.setdefault(unit.quantity, unit.scale) != unit.scale:
            raise UsageError(f"units must have at most one unit of {unit.quantity}, got {units!r}")
    return unit_scales
