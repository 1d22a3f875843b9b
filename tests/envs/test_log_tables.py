"""The dates, splits, groups and cameras in CSV logs and spreadsheets."""

from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import egoview
from egoview.envs.recordings.csv_logs import parse_motion_log
from egoview.envs.recordings.log_table import LogTable
from egoview.envs.recordings.options import LogOptions, parse_log_options

SPREADSHEET_EPOCH = datetime(1899, 12, 30)
TIME_FRAGMENTS = ("0", "1", "12", "31", "2024", "45355", "9e99", "Mar", "PM", *"::/.-+T_ ٣²")
SECONDS = [0, 1, 2, 3, 5, 6]
BEFORE_MIDNIGHT = datetime(2024, 2, 1, 23, 59, 57)


def parse_log(directory, cells, header="time", **options):
    path = Path(directory, "log.csv")
    path.write_text("\n".join([f"{header};steering", *(f"{cell};0.5" for cell in cells)]), "utf-8")
    return parse_motion_log(LogTable.read_file(path, parse_log_options(LogOptions(**options))))


def parse_seconds(directory, cells, header="time", **options):
    times = parse_log(directory, cells, header, **options).times
    return ((times - times[0]) / 1e9).tolist()


def list_datetimes(start, interval_seconds=1):
    return [start + timedelta(seconds=interval_seconds * step) for step in SECONDS]


def to_serial_date(value):
    return (value - SPREADSHEET_EPOCH) / timedelta(days=1)


@pytest.mark.parametrize(
    "start", [datetime(2024, 3, 4, 12, 59, 58), BEFORE_MIDNIGHT, datetime(2023, 12, 31, 23, 59, 58)]
)
@pytest.mark.parametrize(
    "time_format",
    [
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%y, %H:%M:%S,000",
        "%d-%m-%Y_%H-%M-%S",
        "%d-%b-%y %H:%M:%S",
        "%B %d, %Y %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%y-%m-%d %H:%M:%S",
        "%Y:%m:%d %H:%M:%S",
        "%Y%m%dT%H%M%SZ",
        "%d févr. %Y %H:%M:%S",
        "%H:%M:%S",
        "%M:%S.0",
    ],
)
def test_parse_motion_log_reads_dates_across_midnight(tmp_path, start, time_format):
    cells = [value.strftime(time_format) for value in list_datetimes(start)]
    assert parse_seconds(tmp_path, cells) == SECONDS


@pytest.mark.parametrize("interval_seconds", [0.04, 1, 10, 60])
@pytest.mark.parametrize("modulus", [1, 10**6])
def test_parse_motion_log_reads_serial_dates_and_day_fractions(tmp_path, interval_seconds, modulus):
    values = list_datetimes(BEFORE_MIDNIGHT, interval_seconds)
    cells = [f"{to_serial_date(value) % modulus:.10f}" for value in values]
    assert np.allclose(parse_seconds(tmp_path, cells), np.multiply(SECONDS, interval_seconds))


def test_parse_motion_log_keeps_seconds_since_midnight(tmp_path):
    cells = [f"{45355.5 + step / 100:.4f}" for step in SECONDS]
    assert np.allclose(parse_seconds(tmp_path, cells), np.divide(SECONDS, 100))


def test_parse_motion_log_requires_unit_of_slow_serial_dates(tmp_path):
    cells = list(map(to_serial_date, list_datetimes(BEFORE_MIDNIGHT, 300)))
    with pytest.raises(egoview.DataError, match=r"serial date.*units='?\"?days"):
        parse_log(tmp_path, cells)
    assert np.allclose(parse_seconds(tmp_path, cells, units="days"), np.multiply(SECONDS, 300))


def test_parse_motion_log_rejects_dates_whose_order_changes_intervals(tmp_path):
    cells = ["01/02/2024 10:00:00", "01/02/2024 10:00:01", "01/03/2024 10:00:00"]
    with pytest.raises(egoview.DataError, match="line 4: does the day or the month come first"):
        parse_log(tmp_path, cells)
    assert parse_seconds(tmp_path, [*cells, "01/13/2024 10:00:00"])[2] == 86400


def test_parse_motion_log_joins_date_and_time_columns(tmp_path):
    cells = ["13.02.2024;10:00:00", "13.02.2024;10:00:01", "14.02.2024;09:00:00"]
    assert parse_seconds(tmp_path, cells, "Date;Time") == [0, 1, 23 * 3600]


def test_parse_motion_log_follows_change_of_utc_offset(tmp_path):
    cells = ["2024-10-27T02:59:59+02:00", "2024-10-27T02:00:00+01:00"]
    assert parse_seconds(tmp_path, cells) == [0, 1]


@pytest.mark.parametrize("start", ["23:59:58", "01/02/2024 23:59:58", "2024-02-01 23:59:58"])
def test_parse_motion_log_reads_start_on_clock_of_log(tmp_path, start):
    cells = [f"{value:%d/%m/%Y %H:%M:%S}" for value in list_datetimes(BEFORE_MIDNIGHT)]
    log = parse_log(tmp_path, cells, start=start)
    assert log.start_time == log.times[1]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(
            st.sampled_from(TIME_FRAGMENTS),
            min_size=1,
            max_size=14,
        ).map("".join),
        min_size=1,
        max_size=3,
    )
)
def test_parse_motion_log_never_crashes_on_times(tmp_path_factory, cells):
    with suppress(egoview.DataError):
        parse_log(tmp_path_factory.getbasetemp(), cells, start=cells[-1].strip() or None)


@pytest.fixture
def write_listed_log(tmp_path, save_image):
    """A function that writes a log, and an image of intensity `index` for each path in it."""

    def write_files(header, rows, image_directory=""):
        paths = [cell for row in rows for cell in row.split(",") if cell.endswith(".png")]
        for index, path in enumerate(paths):
            save_image(tmp_path / image_directory / path, np.full((8, 8, 3), index))
        (tmp_path / "log.csv").write_text("\n".join([header, *rows]))

    return write_files


def get_frame_ids(clips):
    return clips.frames[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("column", ["split", "Set", "subset", "partition"])
def test_open_clips_keeps_split_column_of_log(tmp_path, write_listed_log, column):
    rows = [f"{index}.png,0.5,{'eval' if index < 3 else 'Training'}" for index in range(8)]
    write_listed_log(f"file,steering,{column}", rows)
    assert get_frame_ids(egoview.open_clips(tmp_path, "test")) == [0, 1, 2]


def test_open_clips_keeps_group_of_log_in_one_split(tmp_path, write_listed_log):
    rows = [f"{index}.png,0.5,{index // 2},{index // 2 % 10}" for index in range(60)]
    write_listed_log("file,steering,clip,group", rows)
    clips = egoview.open_clips(tmp_path)
    groups_and_splits = set(
        zip(np.array(get_frame_ids(clips)) // 2 % 10, clips.splits, strict=True)
    )
    assert len(groups_and_splits) == 10
    assert "test" in clips.splits


def test_open_clips_separates_interleaved_cameras_inside_images_directory(
    tmp_path, write_listed_log
):
    cameras = ["left", "center", "right"]
    rows = [f"{index / 30},{cameras[index % 3]}/{index}.png,0.1,2" for index in range(12)]
    write_listed_log("time,filename,angle,speed", rows, "images")
    assert get_frame_ids(egoview.open_clips(tmp_path / "log.csv")) == [1, 4, 7, 10]
    assert get_frame_ids(egoview.open_clips(tmp_path, camera="right")) == [2, 5, 8, 11]


def test_open_clips_keeps_images_sorted_into_directories_by_steering(tmp_path, write_listed_log):
    rows = [f"{['left', 'right'][index // 2 % 2]}/{index}.png,0.1" for index in range(12)]
    write_listed_log("file,steering", rows)
    assert get_frame_ids(egoview.open_clips(tmp_path)) == list(range(12))


def test_open_clips_selects_side_camera_of_udacity_log(tmp_path, write_listed_log):
    rows = [f"c{index}.png,l{index}.png,r{index}.png,0.1,1,0,9" for index in range(3)]
    write_listed_log("center,left,right,steering,throttle,brake,speed", rows)
    assert get_frame_ids(egoview.open_clips(tmp_path)) == [0, 3, 6]
    assert get_frame_ids(egoview.open_clips(tmp_path, camera="left")) == [1, 4, 7]


@pytest.mark.parametrize("to_cell", [lambda value: value, datetime.time, to_serial_date])
def test_open_clips_reads_time_cells_of_workbook(tmp_path, save_image, to_cell):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", 1])
    sheet = workbook.create_sheet("Log")
    sheet.append(["file", "time", "steering"])
    for index, value in enumerate(list_datetimes(BEFORE_MIDNIGHT, 0.75)):
        save_image(tmp_path / f"{index}.png", np.full((8, 8, 3), index))
        sheet.append([f"{index}.png", to_cell(value), 0.5])
    workbook.save(tmp_path / "log.xlsx")
    assert np.allclose(egoview.open_clips(tmp_path).times, np.multiply(SECONDS, 0.75))
