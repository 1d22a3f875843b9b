import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import egoview
from egoview.envs.formats.meshes import decode_mesh
from egoview.envs.rendering import mesh_packing

OBJ_SQUARE_VERTICES = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
OBJ_SQUARE_WITH_MATERIAL = f"mtllib a.mtl\n{OBJ_SQUARE_VERTICES}usemtl m\nf 1/1 2/2 3/3 4/4\n"
QUADRANT_COLORS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]], np.uint8)
OFF_PYRAMID_VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n.2 .3 1\n"
OFF_PYRAMID_SIDES = "3 0 1 4\n3 1 2 4\n3 2 3 4\n3 3 0 4\n"


def render_file(path, pose=(0, 0), size=64, **options):
    return egoview.open_world(path, **options).render([0], [pose], size)[0]


def write_textured_square(directory, texture, texture_reference="texture.png"):
    Image.fromarray(texture).save(directory / "texture.png")
    (directory / "a.mtl").write_text(f"newmtl m\nKd 0.5 0.5 0.5\nmap_Kd {texture_reference}\n")
    (directory / "a.obj").write_text(OBJ_SQUARE_WITH_MATERIAL)
    return directory / "a.obj"


def get_bright_channels(image):
    """Return which channels are bright in each quadrant of a 64 x 64 image."""
    return (image[22::20, 22::20][:2, :2] > 100).tolist()


def cast_rays(corners, pose, size, fov):
    """Return the index of the nearest triangle, or -1, at 2 x 2 samples per pixel, with y up."""
    azimuth, elevation = np.radians(pose)
    backward = np.array([np.sin(azimuth), 0, np.cos(azimuth)]) * np.cos(elevation)
    backward[1] = np.sin(elevation)
    right = np.array([np.cos(azimuth), 0, -np.sin(azimuth)])
    up, camera_position = np.cross(backward, right), 2 * backward
    y, x = np.mgrid[: 2 * size[0], : 2 * size[1]][..., None] + 0.5
    sample_spacing = np.tan(np.radians(fov / 2)) / size[1]
    rays = sample_spacing * ((x - size[1]) * right - (y - size[0]) * up) - backward
    depths = []
    for a, b, c in corners:
        matrices = np.stack(np.broadcast_arrays(b - a, c - a, -rays), axis=-1)
        u, v, depth = np.moveaxis(np.linalg.solve(matrices, camera_position - a), -1, 0)
        depths.append(np.where((u >= 0) & (v >= 0) & (u + v <= 1), depth, np.inf))
    return np.where(np.isinf(np.min(depths, axis=0)), -1, np.argmin(depths, axis=0))


@pytest.fixture(scope="module")
def triangle_soup(tmp_path_factory):
    """A world of intersecting triangles far from the origin, and their normalized corners.

    Even triangles are pure red, and odd ones pure green.
    """
    corners = np.random.default_rng(1).normal(size=(12, 3, 3))
    colors = np.tile(np.array([[255, 0, 0], [0, 255, 0]], np.uint8), (6, 1))
    faces = np.arange(36).reshape(12, 3)
    path = tmp_path_factory.mktemp("triangle_soup") / "a.ply"
    trimesh.Trimesh(50 + 7 * corners.reshape(-1, 3), faces, face_colors=colors).export(path)
    corners -= (corners.min((0, 1)) + corners.max((0, 1))) / 2
    return egoview.open_world(path), corners / np.linalg.norm(corners, axis=2).max()


@given(
    pose=st.tuples(st.floats(0, 360), st.floats(-90, 90)),
    size=st.sampled_from([(32, 32), (17, 41)]),
    fov=st.sampled_from([25, 60]),
)
def test_rasterizer_coverage_and_occlusion_match_ray_caster(triangle_soup, pose, size, fov):
    world, corners = triangle_soup
    (image,) = world.render([0], [pose], size, fov).astype(int)
    face_indices = cast_rays(corners, pose, size, fov).reshape(size[0], 2, size[1], 2)
    background_fraction = (face_indices < 0).mean(axis=(1, 3))
    assert (np.abs(image[..., 2] - 255 * background_fraction) > 1).sum() <= 3
    for channel in (0, 1):
        is_expected = ((face_indices >= 0) & (face_indices % 2 == channel)).any(axis=(1, 3))
        assert ((image[..., channel] > image[..., 2]) != is_expected).sum() <= 3


def test_rasterizer_ignores_winding_order(tmp_path):
    torus = trimesh.creation.torus(1, 0.4)
    torus.export(tmp_path / "a.obj")
    faces = torus.faces.copy()
    faces[::2] = faces[::2, ::-1]
    trimesh.Trimesh(torus.vertices, faces).export(tmp_path / "b.obj")
    expected = render_file(tmp_path / "a.obj", (20, 40)).astype(int)
    assert np.abs(render_file(tmp_path / "b.obj", (20, 40)) - expected).max() <= 1
    assert len(np.unique(expected)) > 50


@pytest.mark.parametrize("size", [16, 32, 200])
def test_simplified_mesh_has_no_cracks_and_matches_full_detail(tmp_path, monkeypatch, size):
    trimesh.creation.icosphere(6).export(tmp_path / "a.ply")
    image = render_file(tmp_path / "a.ply", (33, 21), size).astype(int)
    is_inside = np.hypot(*(np.indices((size, size)) + 0.5 - size / 2)) < size / 2 - 1
    assert image[is_inside].max() <= 200
    monkeypatch.setattr(mesh_packing, "MAX_MERGE_PIXELS", 0)
    assert np.abs(image - render_file(tmp_path / "a.ply", (33, 21), size)).mean() < 0.5


@pytest.mark.parametrize("suffix", ["off", "stl", "STL", "ply", "glb"])
def test_mesh_format_renders_upright_with_default_up_axis(tmp_path, suffix):
    cone = trimesh.creation.cone(1, 2, sections=5)
    cone.export(tmp_path / "z.obj")
    if suffix in ("ply", "glb"):
        cone.apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0)))
    cone.export(tmp_path / f"a.{suffix}", suffix.lower())
    image = render_file(tmp_path / f"a.{suffix}", (25, 0))
    expected = render_file(tmp_path / "z.obj", (25, 0), up="z").astype(int)
    assert np.abs(image - expected).mean() < 0.1
    assert (image[:32] < 255).sum() < (image[32:] < 255).sum() / 2


@pytest.mark.parametrize(
    "texture_reference", ["texture.png", r"C:\Users\me\TEXTURE.PNG", "-s 1 1 1 texture.png"]
)
def test_obj_texture_renders_upright_on_both_sides(tmp_path, texture_reference):
    texture = QUADRANT_COLORS.repeat(20, 0).repeat(30, 1)
    path = write_textured_square(tmp_path, texture, texture_reference)
    assert get_bright_channels(render_file(path)) == (QUADRANT_COLORS > 0).tolist()
    assert (
        get_bright_channels(render_file(path, (180, 0))) == (QUADRANT_COLORS[:, ::-1] > 0).tolist()
    )


def test_glb_preserves_texture_and_node_transform(tmp_path):
    texture = QUADRANT_COLORS.repeat(16, 0).repeat(16, 1)
    square = trimesh.load_mesh(write_textured_square(tmp_path, texture))
    square.visual.material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=square.visual.material.image
    )
    scene = trimesh.Scene()
    scene.add_geometry(square, transform=trimesh.transformations.rotation_matrix(np.pi, (0, 0, 1)))
    scene.export(tmp_path / "b.glb")
    expected = (QUADRANT_COLORS[::-1, ::-1] > 0).tolist()
    assert get_bright_channels(render_file(tmp_path / "b.glb")) == expected


def test_texture_mapping_is_perspective_correct(tmp_path):
    """The center of a rotated square's texture stays at the center of the image."""
    path = write_textured_square(tmp_path, QUADRANT_COLORS.repeat(64, 0).repeat(64, 1))
    assert render_file(path, (50, 0))[26, 30:34].argmax(axis=1).tolist() == [0, 0, 1, 1]


def test_mipmapping_prevents_moire(tmp_path):
    checkerboard = (np.indices((512, 512)).sum(axis=0) // 2 % 2 * 255).astype(np.uint8)
    image = render_file(write_textured_square(tmp_path, checkerboard), (20, 10), 32)
    assert image[11:21, 11:21].std() < 3


def test_mesh_cache_detects_changed_texture(tmp_path):
    for color in ((255, 0, 0), (0, 0, 255)):
        image = render_file(write_textured_square(tmp_path, np.full((4, 4, 3), color, np.uint8)))
        assert image[32, 32].argmax() == np.argmax(color)


def test_obj_2x2_texture_is_not_mistaken_for_placeholder(tmp_path):
    image = render_file(write_textured_square(tmp_path, QUADRANT_COLORS))
    assert get_bright_channels(image) == (QUADRANT_COLORS > 0).tolist()


def test_obj_renders_gray_without_material_and_diffuse_color_without_texture(tmp_path):
    (tmp_path / "a.obj").write_text(OBJ_SQUARE_WITH_MATERIAL)
    (tmp_path / "plain.obj").write_text(f"{OBJ_SQUARE_VERTICES}f 1 2 3 4\n")
    expected = render_file(tmp_path / "plain.obj")
    np.testing.assert_array_equal(render_file(tmp_path / "a.obj"), expected)
    (tmp_path / "a.mtl").write_text("newmtl m\nKd 0 1 0\n")
    assert (render_file(tmp_path / "a.obj")[32, 32] > 100).tolist() == [False, True, False]


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb"])
def test_vertex_colors_are_interpolated(tmp_path, suffix):
    vertices = [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]
    colors = np.array([(255, 0, 0), (0, 0, 255), (0, 0, 255), (255, 0, 0)], np.uint8)
    path = tmp_path / f"a.{suffix}"
    trimesh.Trimesh(vertices, [(0, 1, 2), (0, 2, 3)], vertex_colors=colors).export(path)
    red, _, blue = render_file(path)[30, 14:50].astype(int).T
    assert (np.diff(red) < 0).all()
    assert (np.diff(blue) > 0).all()


OFF_VARIANTS = {
    "fused header": f"OFF5 6 0\n{OFF_PYRAMID_VERTICES}{OFF_PYRAMID_SIDES}3 0 1 2\n3 0 2 3\n",
    "no keyword, CR": (
        f"5 5 0\n{OFF_PYRAMID_VERTICES}{OFF_PYRAMID_SIDES}4 0 1 2 3\n".replace("\n", "\r")
    ),
    "comments, blank lines": (
        f"# made by hand\nOFF\n\n5 5 0 # counts\n{OFF_PYRAMID_VERTICES}\n"
        f"{OFF_PYRAMID_SIDES}4 0 1 2 3"
    ),
    "BOM, CRLF": (f"\ufeffOFF 5 5 8\n{OFF_PYRAMID_VERTICES}4 0 1 2 3\n{OFF_PYRAMID_SIDES}").replace(
        "\n", "\r\n"
    ),
}


@pytest.mark.parametrize("text", OFF_VARIANTS.values(), ids=OFF_VARIANTS)
def test_decode_mesh_accepts_off_variants(text):
    (mesh,) = decode_mesh(text.encode(), ".off", {}, "z")
    expected = [(0, 1, 2), (0, 1, 4), (0, 2, 3), (1, 2, 4), (2, 3, 4), (3, 0, 4)]
    assert sorted(map(tuple, mesh.faces.tolist())) == expected
    assert mesh.vertices[4].tolist() == [0.2, -1, 0.3]


@pytest.mark.parametrize(
    "text",
    [
        "COFF\n3 1 0\n0 0 0 255 0 0 255\n1 0 0 255 0 0 255\n0 1 0 255 0 0 255\n3 0 1 2\n",
        "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2 1.0 0.0 0.0\n",
    ],
    ids=["vertex colors", "face colors"],
)
def test_decode_mesh_reads_off_colors(text):
    assert decode_mesh(text.encode(), ".off", {}, "z")[0].colors.tolist() == [[[255, 0, 0]] * 3]


@pytest.mark.parametrize(
    ("filename", "text", "cause"),
    [
        ("a.off", "OFF\n999999999999 5 0\n0 0 0\n", "declares 999,999,999,999 vertices"),
        ("a.off", f"OFF\n5 1 0\n{OFF_PYRAMID_VERTICES}3 0 1 5\n", "outside the range 0 to 4"),
        ("a.off", f"OFF\n5 1 0\n{OFF_PYRAMID_VERTICES}3 0 1 2.5\n", "not an integer"),
        ("a.off", "OFF\n3 1 0\n0 0 nan\n1 0 0\n0 1 0\n3 0 1 2\n", "finite"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2\n", "no area"),
        ("a.obj", "v 0 0 0\nv 1 1 1\n", "no triangles"),
        ("a.glb", "nonsense", "cannot be read as GLB"),
    ],
)
def test_invalid_mesh_error_names_file_and_cause(tmp_path, filename, text, cause):
    (tmp_path / filename).write_text(text)
    with pytest.raises(egoview.DataError, match=f"{filename}.*{cause}"):
        egoview.open_world(tmp_path)
