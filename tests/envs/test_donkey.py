"""Donkey Car tubs in both formats."""

import json

import numpy as np
import pytest

import egoview


def make_record(index, filename):
    return {
        "cam/image_array": filename,
        "user/angle": index / 100,
        "user/throttle": 0.3,
        "user/mode": "user",
    }


@pytest.fixture
def write_tub(save_image):
    """Write a v2 tub of 12 records in two catalogs, with frames of the gray level `10 * index`."""

    def write(directory, get_fields=lambda index: {}, deleted_indexes=()):
        lines = []
        for index in range(12):
            filename = f"{index}_cam_image_array_.jpg"
            save_image(directory / "images" / filename, np.full((8, 8, 3), 10 * index, np.uint8))
            fields = {
                "_index": index,
                "_session_id": "a",
                "_timestamp_ms": 17 * 10**11 + 50 * index,
            }
            lines.append(json.dumps(make_record(index, filename) | fields | get_fields(index)))
        (directory / "catalog_2.catalog").write_text("\n".join(lines[:6]) + "\n")
        (directory / "catalog_10.catalog").write_text("\n".join(lines[6:]) + "\n")
        manifest = [[], [], {}, {}, {"deleted_indexes": list(deleted_indexes)}]
        (directory / "manifest.json").write_text("\n".join(map(json.dumps, manifest)))

    return write


def read_frame_indices(clips):
    return np.rint(clips.frames[:].mean(axis=(1, 2, 3)) / 10).astype(int).tolist()


def test_tub_splits_sessions_and_omits_deleted_records(tmp_path, write_tub):
    write_tub(tmp_path, lambda index: {"_session_id": "ab"[index > 7]}, deleted_indexes=[2, 11])
    clips = egoview.open_clips(tmp_path, size=8)
    assert read_frame_indices(clips) == [0, 1, 3, 4, 5, 6, 7, 8, 9, 10]
    assert clips.bounds.tolist() == [0, 7, 10]
    assert (clips.command_names, clips.classes, clips.skipped) == (["steering", "throttle"], [], [])
    np.testing.assert_allclose(clips.commands(2, 3), [0.03, 0.3])
    np.testing.assert_allclose(clips.times[[2, 8]], [0.15, 0.05])
    assert len(egoview.open_clips(tmp_path / "manifest.json", size=8).frames) == 10
    with pytest.raises(egoview.DataError, match="open_clips"):
        egoview.open_world(tmp_path)


def test_tub_uses_autopilot_commands_in_its_modes(tmp_path, write_tub):
    modes = ["user", "local_angle", "local"] * 4
    pilot_fields = {"pilot/angle": -1, "pilot/throttle": 1}
    write_tub(tmp_path, lambda index: {"user/mode": modes[index], **pilot_fields})
    commands = egoview.open_clips(tmp_path, size=8).commands([0, 1, 2], [1, 2, 3])
    np.testing.assert_allclose(commands, [[0, 0.3], [-1, 0.3], [-1, 1]])


def test_tub_names_truncated_line_and_faulty_neighbor(tmp_path, write_tub):
    write_tub(tmp_path / "tub_1")
    write_tub(tmp_path / "tub_2")
    with (tmp_path / "tub_1/catalog_10.catalog").open("a") as file:
        file.write('{"_index": 12, "_sess\0\0')
    (tmp_path / "tub_2/manifest.json").write_text("[]")
    clips = egoview.open_clips(tmp_path, size=8)
    assert (clips.names, len(clips.frames)) == (["tub_1"], 12)
    assert clips.skipped[0].reason == "line 7: is not valid JSON"
    assert "manifest.json, line 1" in clips.skipped[1].reason
    with pytest.raises(egoview.DataError, match=r"manifest\.json, line 1"):
        egoview.open_clips(tmp_path / "tub_2")


def test_legacy_tub_orders_records_and_omits_excluded(tmp_path, save_image):
    for index in range(1, 13):
        filename = f"{index}_cam-image_array_.jpg"
        save_image(tmp_path / filename, np.full((8, 8, 3), 10 * index, np.uint8))
        record = make_record(index, filename) | {"milliseconds": 50 * index}
        (tmp_path / f"record_{index}.json").write_text(json.dumps(record))
    (tmp_path / "meta.json").write_text("{}")
    (tmp_path / "exclude.json").write_text("[1, 2]")
    clips = egoview.open_clips(tmp_path, size=8)
    assert (read_frame_indices(clips), clips.skipped) == (list(range(3, 13)), [])
    np.testing.assert_allclose([*clips.commands(7, 8), clips.times[7]], [0.1, 0.3, 0.35])
