"""Opening recordings again imports only the reader that they need."""

import subprocess
import sys

import numpy as np

import egoview
from egoview.envs.formats.videos import write_video
from egoview.envs.recordings.readers import LAYOUT_READERS


def test_open_clips_imports_no_reader_or_decoder_when_cached(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
    write_video(tmp_path / "walk.mp4", frames, (32, 32), 10)
    egoview.open_clips(tmp_path)
    code = "import egoview, sys; egoview.open_clips(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    readers = {f"egoview.envs.recordings.{name.split('.')[0]}" for name in LAYOUT_READERS.values()}
    assert not {*readers, "numba", "scipy", "av", "cv2", "torch"}.intersection(modules)
