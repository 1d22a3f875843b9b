"""Finding the header of a CSV log, and assigning a role to each of its columns."""

import re
from pathlib import Path
from typing import NamedTuple

from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.envs.formats.csv_reader import Cells, CsvRow, find_row
from egoview.envs.formats.images import IMAGE_SUFFIXES
from egoview.envs.formats.label_values import GROUP_COLUMN_NAMES
from egoview.envs.formats.number_parsing import is_number
from egoview.envs.formats.split_names import SPLIT_COLUMN_NAMES
from egoview.envs.recordings.options import ParsedLogOptions
from egoview.envs.recordings.units import UNITS_BY_NAME, Unit

# The normalized column names that imply each role, separated by spaces.
_NON_COMMAND_ALIASES = {
    "file": "file filename filepath path image img imagepath imagefile imagename picture center "
    "centre camimagearray",
    "frame": "frame frameid frameindex frameidx framenumber frameno framenum",
    "time": "time timestamp t stamp datetime seconds elapsed",
    "date": "date",
    "clip": "clip episode sequence scene run video",
    "label": "label class",
    "split": " ".join(SPLIT_COLUMN_NAMES),
    "group": " ".join(GROUP_COLUMN_NAMES),
    "x": "x tx px posx positionx xposition xpos camerax",
    "y": "y ty py posy positiony yposition ypos cameray",
    "z": "z tz pz posz positionz zposition zpos cameraz",
    "east": "east easting",
    "north": "north northing",
    "up": "up altitude",
    "down": "down",
    **{f"q{axis}": f"q{axis} quat{axis} orientation{axis}" for axis in "xyzw"},
    "yaw": "yaw theta camerayaw",
    "heading": "heading compass compassheading",
    "pitch": "pitch camerapitch",
    "roll": "roll cameraroll",
    "pan": "pan azimuth",
    "tilt": "tilt elevation",
}
_COMMAND_ALIASES = {
    "steering": "steering steer steerangle steeringangle angle userangle",
    "throttle": "throttle userthrottle gas",
    "brake": "brake",
    "speed": "speed velocity linear linearx linearvelocity",
    "turn rate": "angular angularz angularvelocity yawrate turnrate omega",
    "step": "step forward",
    "turn": "turn",
    "left": "leftwheel leftmotor wheelleft motorleft",
    "right": "rightwheel rightmotor wheelright motorright",
}
NON_COMMAND_ROLES = frozenset(_NON_COMMAND_ALIASES)
"""Any other role is the name of a motor command."""
ROLES_BY_ALIAS = {
    alias: role
    for role, aliases in (_NON_COMMAND_ALIASES | _COMMAND_ALIASES).items()
    for alias in aliases.split()
}
GEOGRAPHIC_ROLES = {"east", "north", "up", "down"}
RANKED_ROLES = {"split", "group", "heading", "up", "date"}
"""If several columns imply one of these roles, the earliest alias is used."""
ORIENTATION_ROLES = {"yaw", "heading", "pan", "tilt", "qw"}
COMMAND_COLUMN_PATTERN = re.compile(r"(?:command|cmd|action)[ _./-]*(.+)")
COMMAND_ROLE_PREFIX = "command "
"""Distinguishes the role of a column such as command_tilt from the pose role tilt."""
ROS_PREFIX_PATTERN = re.compile(r"^field\.(?:pose\.|twist\.)*")
UDACITY_SIMULATOR_COLUMNS = ["center", "left", "right", "steering", "throttle", "brake", "speed"]
"""The columns of the log of Udacity's driving simulator, which has no header."""


class ParsedColumnName(NamedTuple):
    """A column's name in lowercase without punctuation, and the unit that follows it."""

    name: str
    unit: Unit | None


class LogColumn(NamedTuple):
    """A column's position and name in the file, its stated unit, and the sign to apply."""

    column_index: int
    name: str
    unit: Unit | None
    sign: int = 1


def parse_column_name(cell: str) -> ParsedColumnName:
    """Return the normalized name and the unit in a header cell, such as "Yaw (deg)"."""
    with_camel_case_split = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", ROS_PREFIX_PATTERN.sub("", cell))
    words = re.findall(r"[^\W_]+|°", with_camel_case_split.lower())
    if len(words) > 1 and words[-1] in UNITS_BY_NAME:
        return ParsedColumnName("".join(words[:-1]), UNITS_BY_NAME[words[-1]])
    return ParsedColumnName("".join(words), UNITS_BY_NAME["s"] if words == ["seconds"] else None)


def infer_role(cell: str) -> str | None:
    """Return the role that a header cell implies, if any."""
    if match := COMMAND_COLUMN_PATTERN.fullmatch(cell.lower()):
        return COMMAND_ROLE_PREFIX + match[1]
    return ROLES_BY_ALIAS.get(parse_column_name(cell).name)


def infer_roles(header: Cells) -> set[str]:
    """Return the roles that the cells of a header imply."""
    return set(filter(None, map(infer_role, header)))


def _get_user_column_names(options: ParsedLogOptions) -> set[str]:
    return {name.lstrip("-").lower() for name in options.columns.values()}


def _is_udacity_simulator_row(cells: Cells) -> bool:
    return len(cells) >= len(UDACITY_SIMULATOR_COLUMNS) and all(
        cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells[:3]
    )


def find_log_header(text: str, options: ParsedLogOptions) -> CsvRow | None:
    """Return the header of a log, a generated one if it has none, or None if it is not a log."""
    user_column_names = _get_user_column_names(options)

    def score_header(cells: Cells) -> int:
        """Return the number of recognized column names, or 0 if the row cannot be a header."""
        count = sum(bool(infer_role(cell)) or cell.lower() in user_column_names for cell in cells)
        return 0 if any(map(is_number, cells)) or count < min(2, len(cells)) else count

    if first_row := find_row(text, _is_udacity_simulator_row):
        header = find_row(text, score_header)
        if header and header.last_line_number < first_row.last_line_number:
            return header
        return _make_header_above(first_row, UDACITY_SIMULATOR_COLUMNS)
    if header := find_row(text, lambda cells: score_header(cells) if len(cells) > 1 else 0):
        return header
    # With no recognized names, the header is a row of equal width above the first numbers.
    first_row = find_row(text, lambda cells: sum(map(is_number, cells)))
    if first_row is None:
        return None
    column_count = len(first_row.cells)
    header = find_row(
        text, lambda cells: len(cells) == column_count, first_row.last_line_number - 1
    )
    if header and header.delimiter == first_row.delimiter:
        return header
    return _make_header_above(first_row, [f"column {index + 1}" for index in range(column_count)])


def _make_header_above(first_row: CsvRow, column_names: Cells) -> CsvRow:
    return CsvRow(first_row.last_line_number - 1, first_row.delimiter, column_names)


def is_motion_log(header: Cells, options: ParsedLogOptions, may_be_world: bool) -> bool:
    """Return whether a table with this header records poses or motor commands.

    Without times or frame numbers, a table of files and azimuths is the manifest of a view set.
    If `may_be_world`, one with labels is a manifest too, whose scenes happen to have a heading.
    """
    roles = infer_roles(header)
    names = {parse_column_name(cell).name for cell in header}
    user_roles = set(options.columns)
    if not roles & {"time", "frame"}:
        if names & {"azimuth", "elevation"} and roles & {"file", "clip"}:
            return False
        is_labeled = bool((roles | user_roles) & {"label", "split"}) and "pan" not in roles
        if may_be_world and is_labeled and user_roles <= {"file", "label", "split"}:
            return False
    lowercase_header = {cell.lower() for cell in header}
    if any(
        name in lowercase_header or name.isdecimal() for name in _get_user_column_names(options)
    ):
        return True
    ambiguous_commands = {"step", "speed"}
    is_timed_image_list = roles >= {"file", "time"} and not roles & {"label", "split"}
    if is_timed_image_list and (not may_be_world or names >= {"angle", "speed"}):
        return True
    if "angle" in names:
        ambiguous_commands.add("steering")
    return bool(roles & ORIENTATION_ROLES or roles - NON_COMMAND_ROLES - ambiguous_commands)


def assign_roles(path: Path, header: Cells, options: ParsedLogOptions) -> dict[str, LogColumn]:
    """Return the columns by role: those in `options.columns`, and those that their names imply.

    The well-known commands come first, in a fixed order that does not depend on the file.
    """
    user_columns = {
        ROLES_BY_ALIAS.get(role, role): _resolve_user_column(path, header, column_spec)
        for role, column_spec in options.columns.items()
    }
    user_column_indices = {column.column_index for column in user_columns.values()}
    columns = dict(user_columns)
    for column_index, cell in enumerate(header):
        role = infer_role(cell)
        if not role or role in user_columns or column_index in user_column_indices:
            continue
        if role in columns and role in RANKED_ROLES:
            rank_difference = _get_alias_rank(cell) - _get_alias_rank(columns[role].name)
            if rank_difference > 0:
                continue
            if rank_difference < 0:
                del columns[role]
        if role in columns:
            raise DataError(
                f"{path}: which column is the {role}, {columns[role].name} or {cell}? "
                f"Choose one, as in {format_option('columns', f'{role}={cell}')}."
            )
        columns[role] = LogColumn(column_index, cell, parse_column_name(cell).unit)
    for role in _find_false_roles(columns) - user_columns.keys():
        columns.pop(role, None)
    role_order = [*_COMMAND_ALIASES, *columns]
    return {role: columns[role] for role in sorted(columns, key=role_order.index)}


def _resolve_user_column(path: Path, header: Cells, column_spec: str) -> LogColumn:
    """Return the column for a name or a number counted from 1, with an optional minus sign."""
    name = column_spec.removeprefix("-")
    lowercase_header = [cell.lower() for cell in header]
    if name.lower() in lowercase_header:
        column_index = lowercase_header.index(name.lower())
    elif name.isdecimal() and 1 <= int(name) <= len(header):
        column_index = int(name) - 1
    else:
        raise DataError(
            f"{path}: has no column {name!r}. Expected one of {', '.join(header)}, "
            "or a column number, counted from 1."
        )
    cell = header[column_index]
    sign = -1 if column_spec.startswith("-") else 1
    return LogColumn(column_index, cell, parse_column_name(cell).unit, sign)


def _get_alias_rank(cell: str) -> int:
    return list(ROLES_BY_ALIAS).index(parse_column_name(cell).name)


def _find_false_roles(columns: dict[str, LogColumn]) -> set[str]:
    """Return the roles that, given the other columns, the names do not imply in this log."""
    roles = set()
    if not columns.keys() >= {"east", "north"} or "x" in columns:
        roles |= GEOGRAPHIC_ROLES
    if "throttle" in columns:
        roles.add("speed")  # With a throttle, the speed is a measurement.
    elif "steering" in columns and parse_column_name(columns["steering"].name).name == "angle":
        roles.add("steering")  # Without a throttle, "angle" could be any angle.
    if "turn" not in columns:
        roles.add("step")  # Without a turn, "step" only counts the rows.
    return roles
