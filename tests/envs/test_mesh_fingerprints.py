"""Copies of a mesh are near-duplicates, and meshes that differ in shape or appearance are not."""

import io

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from egoview.core.data.fingerprints import Fingerprints
from egoview.core.data.mesh_fingerprints import MESH_KIND
from egoview.core.data.relations import find_near_duplicates
from egoview.core.geometry.mesh import Mesh, Opacity, TextureMap
from egoview.envs.rendering.mesh_packing import pack_meshes
from egoview.envs.worlds.model_fingerprints import compute_model_fingerprint

BOX = trimesh.creation.box()
BOX_UV = np.tile([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]], (6, 1, 1)).astype(float)
WHITE = np.full(3, 255, np.uint8)


def find_pairs(meshes):
    vectors = np.array([compute_model_fingerprint(pack_meshes([mesh])) for mesh in meshes])
    return find_near_duplicates(Fingerprints(MESH_KIND, vectors, np.arange(len(vectors)))).tolist()


def create_box(**appearance):
    return Mesh(BOX.vertices, BOX.faces, **appearance)


def draw_digit(digit):
    image = Image.new("RGB", (64, 64), "white")
    ImageDraw.Draw(image).text((16, 4), str(digit), "black", font_size=48)
    return np.asarray(image)


def create_tetracube():
    offsets = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)]
    return trimesh.util.concatenate([BOX.copy().apply_translation(offset) for offset in offsets])


def create_helix():
    angles = np.linspace(0, 4 * np.pi, 40)
    points = np.c_[np.cos(angles), np.sin(angles), angles / 5]
    faces = [(index, index + 1, index + 2) for index in range(78)]
    vertices = np.stack([points, points * (0.5, 0.5, 1)], axis=1).reshape(-1, 3)
    return trimesh.Trimesh(vertices, faces)


@pytest.mark.parametrize("create_shape", [create_tetracube, create_helix])
def test_mesh_matches_its_rotated_copy_but_not_its_mirror_image(create_shape):
    shape = create_shape()
    copy = shape.subdivide()
    rotated_vertices = Rotation.from_rotvec([0.3, 1, -2]).apply(3 * np.array(copy.vertices) + 5)
    meshes = [
        Mesh(shape.vertices, shape.faces),
        Mesh(shape.vertices * (-1, 1, 1), shape.faces),
        Mesh(rotated_vertices.round(4), copy.faces[::-1]),
    ]
    assert find_pairs(meshes) == [[0, 2]]


def test_boxes_with_slightly_different_proportions_are_distinct():
    meshes = [Mesh(BOX.vertices * (1, 2, 3 * 1.002**step), BOX.faces) for step in range(12)]
    assert find_pairs([*meshes, Mesh(5 * meshes[4].vertices, BOX.faces)]) == [[4, 12]]


@pytest.mark.parametrize("role", ["color", "emission", "alpha"])
def test_textures_with_equal_corners_are_distinct(role):
    def create_textured_box(texture):
        texture_map = TextureMap(texture, BOX_UV)
        appearances = {
            "color": {"texture": texture, "uv": BOX_UV},
            "emission": {"emission": texture_map},
            "alpha": {"opacity": Opacity(texture_map, np.ones((12, 3)), 0.5)},
        }
        return create_box(colors=WHITE, **appearances[role])

    buffer = io.BytesIO()
    Image.fromarray(draw_digit(6)).resize((200, 200)).save(buffer, "JPEG", quality=70)
    textures = [*map(draw_digit, range(10)), np.asarray(Image.open(buffer))]
    assert find_pairs(map(create_textured_box, textures)) == [[6, 10]]


def test_regions_of_one_texture_atlas_are_distinct():
    atlas = np.hstack([draw_digit(digit) for digit in range(8)])
    meshes = [
        create_box(texture=atlas, uv=np.add(BOX_UV, (index, 0)) / (8, 1)) for index in range(8)
    ]
    assert find_pairs(meshes) == []


def test_color_layouts_with_equal_means_are_distinct():
    def paint_sides(*side_normals):
        is_painted = (BOX.face_normals @ np.transpose(side_normals) > 0.5).any(axis=1)
        colors = np.where(is_painted[:, None, None], (255, 0, 0), (0, 0, 255)).repeat(3, axis=1)
        return create_box(colors=colors.astype(np.uint8))

    x, y, z = np.eye(3)
    assert find_pairs([paint_sides(x, -x), paint_sides(x, y), paint_sides(y, z)]) == [[1, 2]]


def test_colorless_mesh_matches_its_original_but_connects_no_color_variants():
    red, blue = (create_box(colors=np.uint8(color)) for color in ((255, 0, 0), (0, 0, 255)))
    assert find_pairs([red, create_box()]) == [[0, 1]]
    assert find_pairs([red, create_box(), blue]) == []
