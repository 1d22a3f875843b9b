"""The CUDA kernels match the CPU kernels up to rounding."""

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import egoview

pytestmark = pytest.mark.simulated


def render_on_host_and_device(world, device, count, size):
    rng = np.random.default_rng(0)
    scenes = rng.integers(len(world), size=count)
    poses = world.start(scenes, rng.random((count, 2)))
    device_world = world.to(device)
    assert device_world.get_device_world(size, 70)
    tensors = torch.tensor(scenes, device=device), torch.tensor(poses, device=device)
    expected = world.render_layers(scenes, poses, size, 70)
    return expected, device_world.render_layers(*tensors, size, 70)


def assert_same_layers(expected, actual):
    actual = {name: layer.cpu().numpy() for name, layer in actual.items()}
    assert (expected["masks"] > 0).mean() > 0.1
    assert (np.abs(actual["image"] - expected["image"].astype(int)) > 2).mean() < 0.005
    assert (actual["masks"] != expected["masks"]).mean() < 0.005
    assert (np.abs(actual["depth"] - expected["depth"]) > 1e-3).mean() < 0.005


def test_panorama_kernel_matches_cpu_at_seam_and_poles(device):
    panoramas = np.random.default_rng(0).integers(256, size=(3, 64, 128, 3), dtype=np.uint8)
    world = egoview.world_from_arrays(panoramas, [0, 1, 0]).select([2, 1])
    scenes, poses = [0, 1, 1, 0], [(180, 0), (-181, 90), (33, -90), (725.5, 20)]
    actual = world.to(device).render(scenes, poses, (30, 37), 100)
    assert (actual.device, actual.dtype) == (device, torch.uint8)
    assert (
        np.abs(actual.cpu().numpy() - world.render(scenes, poses, (30, 37), 100).astype(int)).max()
        <= 2
    )


def test_rasterizer_matches_cpu_in_rooms(device, room_world, is_real_gpu):
    count, size = (256, (120, 160)) if is_real_gpu else (2, (14, 20))
    assert_same_layers(*render_on_host_and_device(room_world.select([7, 3]), device, count, size))


@pytest.mark.parametrize("is_textured", [False, True])
def test_rasterizer_matches_cpu_on_meshes(device, tmp_path, is_textured, is_real_gpu):
    """The untextured mesh has more face clusters than a thread block has threads."""
    mesh = trimesh.creation.torus(1, 0.45, *((8, 6) if is_textured else (60, 36)))
    if is_textured:
        texture = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
        mesh.visual = trimesh.visual.TextureVisuals(
            mesh.vertices[:, :2], image=Image.fromarray(texture)
        )
    mesh.export(tmp_path / "ring.glb")
    count, size = (256, (100, 75)) if is_real_gpu else (1, (16, 16))
    assert_same_layers(
        *render_on_host_and_device(egoview.open_world(tmp_path / "ring.glb"), device, count, size)
    )


def test_collision_kernel_matches_cpu(device, room_world):
    rng, world = np.random.default_rng(0), room_world.select([4, 9, 2])
    scenes, poses = rng.integers(3, size=100), rng.uniform(-2, 2, (100, 4)) * [1, 1, 200, 40]
    moves = rng.uniform(-2, 2, (100, 3)) * [1, 30, 20]
    tensors = (torch.tensor(array, device=device) for array in (scenes, poses, moves))
    actual = world.to(device).get_device_world((1, 1), 60).embodiment.apply_action(*tensors)
    np.testing.assert_allclose(actual.cpu().numpy(), world.move(scenes, poses, moves), atol=1e-6)


def test_rasterizer_matches_cpu_on_gltf_materials(device, tmp_path, is_real_gpu):
    """Covers alpha, emission, unlit and one-sided faces, vertex colors and samplers."""
    mesh = trimesh.creation.torus(1, 0.45, 6, 4)
    pixels = np.random.default_rng(0).integers(256, size=(4, 4, 4), dtype=np.uint8)
    scene = trimesh.Scene()
    for index, alpha_mode in enumerate(["MASK", "BLEND", "OPAQUE"]):
        material = trimesh.visual.material.PBRMaterial(
            baseColorTexture=Image.fromarray(pixels),
            emissiveFactor=[0.3, 0.1 * index, 0],
            alphaMode=alpha_mode,
            doubleSided=index == 0,
        )
        part = mesh.copy().apply_translation([0, 0.3 * index, 0.4 * index])
        part.visual = trimesh.visual.TextureVisuals(mesh.vertices[:, :2], material)
        scene.add_geometry(part)
    mesh.visual.vertex_colors = np.random.default_rng(0).integers(256, size=(24, 3), dtype=np.uint8)
    scene.add_geometry(mesh.apply_translation([0.8, 0, 1]))

    def set_sampler_and_unlit(tree):
        tree["samplers"] = [{"wrapS": 33071, "wrapT": 33648, "magFilter": 9728}]
        tree["textures"][0]["sampler"] = 0
        tree["materials"][2]["extensions"] = {"KHR_materials_unlit": {}}

    scene.export(tmp_path / "rings.glb", tree_postprocessor=set_sampler_and_unlit)
    count, size = (256, (100, 75)) if is_real_gpu else (1, (16, 16))
    assert_same_layers(
        *render_on_host_and_device(egoview.open_world(tmp_path / "rings.glb"), device, count, size)
    )
