"""Train an agent on a pan-tilt camera's videos and logs, then run it in a control loop.

Usage: python examples/pan_tilt.py. Generated rooms stand in for the hardware.
"""

from pathlib import Path

import cv2
import numpy as np

import egoview

rooms, rng = egoview.open_world("room-panoramas", count=600), np.random.default_rng(0)
PAN_LIMITS = (-150, 150)
TILT_LIMITS = (-30, 0)
FPS = 10


def capture_frame(room, pose, size, fov):
    """Replace this with your camera. It must return RGB, whereas OpenCV captures BGR."""
    return rooms.render([room], [pose], size, fov)[0]


# 1. Record a sweep of each room between the joint limits, with one directory per class.
sweep = [(pan, tilt) for tilt in TILT_LIMITS for pan in range(PAN_LIMITS[0], PAN_LIMITS[1] + 1, 15)]
for room in np.flatnonzero(rooms.splits != "test"):
    stem = Path("sweeps", rooms.classes[rooms.labels[room]], str(room))
    stem.parent.mkdir(parents=True, exist_ok=True)
    video = cv2.VideoWriter(f"{stem}.mp4", cv2.VideoWriter_fourcc(*"mp4v"), FPS, (96, 72))
    for pose in sweep:
        video.write(cv2.cvtColor(capture_frame(room, pose, (72, 96), 70), cv2.COLOR_RGB2BGR))
    video.release()
    log = np.c_[np.arange(len(sweep)) / FPS, sweep]
    np.savetxt(f"{stem}.csv", log, "%g", ",", header="time,pan,tilt", comments="")

# 2. Train. The joint limits are inferred from the logs, and fov is that of the videos.
run = egoview.train(
    "sweeps", "runs/head", fov=70, glimpses=5, light_jitter=0.4, pose_jitter=3, steps=1500
)
agent = egoview.load_agent(run)

# 3. Classify unseen rooms with a wider camera, dimmer light and noisy servos.
camera = agent.live(fov=90, confidence=0.9)
is_correct, glimpse_count = [], 0
for room in np.flatnonzero(rooms.splits == "test"):
    pose, done = np.array([0.0, -30]), False
    while not done:
        frame = capture_frame(room, pose + rng.uniform(-2, 2, size=2), (90, 160), 90)
        move, belief, done = camera.step((0.8 * frame).astype(np.uint8), pose)
        pose, glimpse_count = pose + move, glimpse_count + 1
        assert PAN_LIMITS[0] <= pose[0] <= PAN_LIMITS[1]
        assert TILT_LIMITS[0] <= pose[1] <= TILT_LIMITS[1]
    is_correct.append(agent.classes[belief.argmax()] == rooms.classes[rooms.labels[room]])
mean_glimpse_count = glimpse_count / len(is_correct)
print(f"live, with {mean_glimpse_count:.1f} glimpses per room: {np.mean(is_correct):.1%}")
