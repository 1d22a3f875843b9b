"""Build custom worlds from a render function and from arrays: python examples/own_world.py"""

import numpy as np

import egoview

# Each scene is a post with a red, green or blue mark on one side.
rng = np.random.default_rng(0)
color_indices, mark_azimuths = rng.integers(3, size=150), rng.uniform(0, 360, size=150)
labels = np.array(["red", "green", "blue"])[color_indices]


def render(scenes, poses, size, fov):
    """Render scenes (N,) from azimuths and elevations (N, 2) as uint8 (N, height, width, 3)."""
    pixel_azimuths = poses[:, :1] + np.linspace(-fov / 2, fov / 2, size[1])
    offsets = (pixel_azimuths - mark_azimuths[scenes, None] + 180) % 360 - 180
    gray = 128 + offsets[..., None] / 2  # Brightness encodes the direction to the mark.
    mark_colors = 255 * np.eye(3)[color_indices[scenes], None]
    row = np.where(np.abs(offsets[..., None]) < 10, mark_colors, gray)
    return row[:, None].repeat(size[0], axis=1).astype(np.uint8)


function_world = egoview.world_from_function(render, labels)

poses = np.c_[np.arange(0, 360, 30), np.zeros(12)]
# uint8 (scenes, views, H, W, 3)
images = np.stack([function_world.render([scene] * 12, poses, 16) for scene in range(len(labels))])
array_world = egoview.world_from_arrays(images, labels, poses)

for name, world in {"function": function_world, "arrays": array_world}.items():
    run = egoview.train(world, f"runs/{name}", grid="12x1", size=16, glimpses=4, steps=400)
    result = egoview.evaluate(run, world)
    print(f"{name}: {result['policies']['agent']['accuracy'][-1]:.1%}")
