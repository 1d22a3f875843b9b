"""glTF files are drawn as the specification says. The oracles are geometry and color formulas."""

import base64
import copy
import io
import json
import os
import struct
import tracemalloc
from contextlib import suppress

import DracoPy
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

import egoview
from egoview.core.geometry.cameras import make_orbit_cameras
from egoview.envs.formats.gltf.reader import decode_gltf
from egoview.envs.formats.meshes import decode_mesh, estimate_mesh_memory
from egoview.envs.rendering.mesh_packing import pack_meshes
from egoview.envs.rendering.rasterizer import render_models

RANDOM_EXAMPLE_COUNT = int(os.environ.get("EGOVIEW_FUZZ", 0))
SQUARE = np.float32([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, -1, 0], [1, 1, 0], [-1, 1, 0]])
UV = (SQUARE[:, :2] * np.float32([1, -1]) + 1) / 2
COMPONENT_TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
RED = [255, 0, 0]
GREEN = [0, 255, 0]
BLUE = [0, 0, 255]
WHITE = [255, 255, 255]
RED_BLUE = np.uint8([[RED] * 32 + [BLUE] * 32] * 64)
UNLIT = {"extensions": {"KHR_materials_unlit": {}}}
SIZE = 64
FOV = np.degrees(2 * np.arctan(0.5**0.5 / 2))
"""The field of view that `SQUARE` fills, once it is scaled to the unit sphere."""


class GltfBuilder:
    """Writes a file with one node and one mesh, to which tests add primitives."""

    def __init__(self):
        self.buffer = b""
        self.root = {
            "asset": {"version": "2.0"},
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0}],
            "meshes": [{"primitives": []}],
        }

    def add_entry(self, collection, entry):
        self.root.setdefault(collection, []).append(entry)
        return len(self.root[collection]) - 1

    def add_view(self, data, **properties):
        view = {"buffer": 0, "byteOffset": len(self.buffer), "byteLength": len(data)}
        self.buffer += data + bytes(-len(data) % 4)
        return self.add_entry("bufferViews", view | properties)

    def add_accessor(self, array, **properties):
        accessor = {
            "bufferView": self.add_view(array.tobytes()),
            "componentType": COMPONENT_TYPES[array.dtype.str[1:]],
            "count": len(array),
            "type": ACCESSOR_TYPES[array[0].size],
        }
        return self.add_entry("accessors", accessor | properties)

    def add_image(self, pixels, image_format="PNG"):
        Image.fromarray(pixels).save(file := io.BytesIO(), image_format, lossless=True)
        return self.add_entry("images", {"bufferView": self.add_view(file.getvalue())})

    def add_texture(self, pixels, **sampler):
        texture = {"source": self.add_image(pixels), "sampler": self.add_entry("samplers", sampler)}
        return {"index": self.add_entry("textures", texture)}

    def add_primitive(self, material=None, **arrays):
        arrays = {"POSITION": SQUARE, "TEXCOORD_0": UV} | arrays
        primitive = {"attributes": {name: self.add_accessor(a) for name, a in arrays.items()}}
        if material is not None:
            primitive["material"] = self.add_entry("materials", material)
        self.root["meshes"][0]["primitives"].append(primitive)
        return primitive

    def encode_json(self, **buffer_properties):
        buffers = [{"byteLength": len(self.buffer), **buffer_properties}]
        return json.dumps(self.root | {"buffers": buffers}).encode()

    def encode_glb(self):
        text = self.encode_json()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.buffer), b"BIN") + self.buffer
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks

    def decode_corners(self):
        return np.concatenate([m.vertices[m.faces] for m in decode_gltf(self.encode_glb(), {})])

    def render_layers(self, azimuth=0):
        model = pack_meshes(decode_mesh(self.encode_glb(), ".glb", {}, "y"))
        cameras = make_orbit_cameras(np.array([[azimuth, 0.0]]), 2)
        offsets = np.zeros(1, np.int64)
        layers = render_models(model, offsets, cameras, (SIZE, SIZE), FOV, with_layers=True)
        return {name: layer[0] for name, layer in layers.items()}

    def render_image(self, azimuth=0):
        return self.render_layers(azimuth)["image"].astype(int)


@pytest.fixture
def builder():
    return GltfBuilder()


def make_material(factor=(1, 1, 1, 1), texture=None, **properties):
    model = {"baseColorFactor": list(factor)} | ({"baseColorTexture": texture} if texture else {})
    return {"pbrMetallicRoughness": model, **properties}


def to_srgb(linear):
    return 255 * (1.055 * np.asarray(linear) ** (1 / 2.4) - 0.055)


def to_linear(srgb):
    return ((np.asarray(srgb) / 255 + 0.055) / 1.055) ** 2.4


@pytest.mark.parametrize("uri", ["data", "my%20buffer%C3%A9.bin", "my bufferé.bin"])
def test_gltf_file_renders_like_glb(builder, tmp_path, uri):
    builder.add_primitive(make_material(texture=builder.add_texture(RED_BLUE)))
    if uri == "data":
        uri = "data:application/octet-stream;base64," + base64.b64encode(builder.buffer).decode()
    (tmp_path / "my bufferé.bin").write_bytes(builder.buffer)
    (tmp_path / "a.gltf").write_bytes(b"\xef\xbb\xbf" + builder.encode_json(uri=uri))
    actual = egoview.open_world(tmp_path).render([0], [(0, 0)], SIZE, FOV)[0]
    np.testing.assert_array_equal(actual, builder.render_image())


def test_missing_buffer_is_named(builder, tmp_path):
    builder.add_primitive()
    (tmp_path / "a.gltf").write_bytes(builder.encode_json(uri="absent.bin"))
    with pytest.raises(egoview.DataError, match=r"lacks its buffer absent\.bin"):
        egoview.open_world(tmp_path)


def test_default_scene_composes_transforms_and_omits_hidden_nodes(builder):
    builder.add_primitive()
    rotation = Rotation.from_rotvec([0.3, -0.5, 0.8])
    matrix = np.array([[0, 1, 0, 5], [-1, 0, 0, 6], [0, 0, 2, 7], [0, 0, 0, 1]])
    trs = {"translation": [1, 2, 3], "rotation": rotation.as_quat().tolist(), "scale": [2, 3, 4]}
    builder.root["nodes"] = [
        {"mesh": 0},
        {"name": "table", "matrix": matrix.T.ravel().tolist(), "children": [2, 3]},
        {"name": "leg", "mesh": 0, **trs},
        {"extensions": {"KHR_node_visibility": {"visible": False}}, "children": [4]},
        {"mesh": 0, "extensions": {"KHR_node_visibility": {"visible": True}}},
    ]
    builder.root |= {"scene": 1, "scenes": [{"nodes": [0]}, {"nodes": [1]}]}
    expected = (rotation.apply(SQUARE * [2, 3, 4]) + trs["translation"]) @ matrix[:3, :3].T
    np.testing.assert_allclose(builder.decode_corners().reshape(-1, 3), expected + matrix[:3, 3])
    assert decode_gltf(builder.encode_glb(), {})[0].node_path == ("table", "leg")


def test_instances_apply_before_the_node_transform(builder):
    builder.add_primitive(COLOR_0=np.abs(SQUARE))
    quarter_turn = np.int16([[0, 0, 0, 32767], [0, 0, 23170, 23170]])
    attributes = {
        "TRANSLATION": builder.add_accessor(np.float32([[-3, 0, 0], [3, 0, 0]])),
        "ROTATION": builder.add_accessor(quarter_turn, normalized=True),
        "SCALE": builder.add_accessor(np.float32([[1, 1, 1], [2, 1, 1]])),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    builder.root["nodes"][0] |= {"scale": [10, 10, 10], "extensions": extensions}
    expected = 10 * np.r_[np.add(SQUARE, [-3, 0, 0]), SQUARE[:, [1, 0, 2]] * [-1, 2, 1] + [3, 0, 0]]
    np.testing.assert_allclose(builder.decode_corners().reshape(-1, 3), expected, atol=1e-6)


def test_memory_estimate_covers_instances(builder, tmp_path):
    builder.add_primitive(
        POSITION=trimesh.creation.icosphere(2).triangles.reshape(-1, 3).astype(np.float32)
    )
    translations = np.arange(300, dtype=np.float32).reshape(-1, 3)
    attributes = {"TRANSLATION": builder.add_accessor(translations)}
    builder.root["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    path = tmp_path / "forest.glb"
    path.write_bytes(builder.encode_glb())
    tracemalloc.start()
    try:
        pack_meshes(decode_gltf(path.read_bytes(), {}))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert estimate_mesh_memory(path, []) > 0.8 * peak_bytes


def test_instances_count_toward_the_triangle_limit(builder):
    builder.add_primitive(POSITION=np.tile(SQUARE, (1000, 1)))
    attributes = {"TRANSLATION": builder.add_accessor(np.zeros((10_000, 3), np.float32))}
    builder.root["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    with pytest.raises(egoview.DataError, match="20,000,000 triangles; the limit"):
        builder.decode_corners()


@pytest.mark.parametrize(("mode", "indices"), [(5, [0, 1, 5, 2]), (6, [0, 1, 2, 5])])
def test_strips_and_fans_face_the_front(builder, mode, indices):
    primitive = builder.add_primitive(make_material([1, 0, 0, 1], **UNLIT))
    primitive |= {"mode": mode, "indices": builder.add_accessor(np.uint8(indices))}
    builder.add_primitive(POSITION=10 * SQUARE)["mode"] = 1
    assert (builder.render_image() == RED).all()


def test_accessor_is_strided_normalized_and_sparse(builder):
    interleaved = np.c_[np.full(6, 7), SQUARE * -32768 - (SQUARE < 0)].astype(np.int16)
    sparse = {
        "count": 1,
        "indices": {"bufferView": builder.add_view(bytes([5])), "componentType": 5121},
        "values": {"bufferView": builder.add_view(np.int16([0, 0, 32767]).tobytes())},
    }
    view = builder.add_view(interleaved.tobytes(), byteStride=8)
    builder.add_primitive()["attributes"]["POSITION"] = builder.add_accessor(
        np.int16(SQUARE), bufferView=view, byteOffset=2, normalized=True, sparse=sparse
    )
    expected = np.r_[-SQUARE[:5], [[0, 0, 1]]]
    np.testing.assert_array_equal(builder.decode_corners().reshape(-1, 3), expected)


@pytest.mark.parametrize(("node_properties", "weight"), [({}, 0.5), ({"weights": [2]}, 2)])
def test_morph_targets_use_the_default_weights(builder, node_properties, weight):
    deltas = np.arange(18, dtype=np.float32).reshape(6, 3)
    builder.add_primitive()["targets"] = [{"POSITION": builder.add_accessor(deltas)}]
    builder.root["meshes"][0]["weights"] = [0.5]
    builder.root["nodes"][0] |= node_properties
    np.testing.assert_allclose(builder.decode_corners().reshape(-1, 3), SQUARE + weight * deltas)


def test_skin_blends_joints_and_ignores_its_node_transform(builder):
    weights = np.float32([[share, 1 - share, 0, 0] for share in np.linspace(0, 1, 6)])
    builder.add_primitive(JOINTS_0=np.uint8([[0, 1, 9, 9]] * 6), WEIGHTS_0=weights)
    inverse_binds = np.tile(np.eye(4, dtype=np.float32), (2, 1, 1))
    inverse_binds[1, 3, :3] = [0, -1, 0]
    skin = {"joints": [1, 2], "inverseBindMatrices": builder.add_accessor(inverse_binds)}
    builder.root["nodes"] = [
        {"mesh": 0, "skin": builder.add_entry("skins", skin), "translation": [50, 0, 0]},
        {"translation": [1, 0, 0], "children": [2]},
        {"scale": [2, 2, 2]},
    ]
    expected = weights[:, :1] * SQUARE + weights[:, 1:2] * 2 * (SQUARE - [0, 1, 0]) + [1, 0, 0]
    np.testing.assert_allclose(builder.decode_corners().reshape(-1, 3), expected, atol=1e-6)


def add_draco_primitive(builder):
    faces = np.arange(6, dtype=np.uint32).reshape(2, 3)
    quantized_uv = np.uint16(UV * 65535)
    data = DracoPy.encode(SQUARE, faces, generic_attributes={7: quantized_uv})
    unique_ids = [attribute["unique_id"] for attribute in DracoPy.decode(data).attributes]
    position_id = next(unique_id for unique_id in unique_ids if unique_id != 7)
    material = make_material(texture=builder.add_texture(RED_BLUE), **UNLIT)
    primitive = builder.add_primitive(material, TEXCOORD_0=quantized_uv)
    for accessor in builder.root["accessors"][-2:]:
        del accessor["bufferView"]
    builder.root["accessors"][-1]["normalized"] = True
    attributes = {"POSITION": position_id, "TEXCOORD_0": 7}
    extension = {"bufferView": builder.add_view(data), "attributes": attributes}
    primitive["extensions"] = {"KHR_draco_mesh_compression": extension}
    builder.root["extensionsRequired"] = ["KHR_draco_mesh_compression"]


def test_draco_attributes_are_read_by_unique_id(builder):
    add_draco_primitive(builder)
    assert builder.render_image()[32, [16, 48]].tolist() == [RED, BLUE]


@pytest.mark.parametrize("name", ["KHR_texture_basisu", "KHR_meshopt_compression", "ACME_lasers"])
def test_unsupported_extension_is_refused_by_name_only_if_required(builder, name):
    builder.add_primitive()
    builder.root["extensionsUsed"] = [name]
    assert len(builder.decode_corners()) == 2
    builder.root["extensionsRequired"] = [name]
    with pytest.raises(egoview.DataError, match=name):
        builder.decode_corners()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"asset": {"version": "1.0"}}, "version 1.0"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "cycle"),
        ({"nodes": [{"children": [1, 1]}, {"mesh": 0}]}, "more than one parent"),
        ({"nodes": [{"mesh": -1}]}, r"meshes\[-1\], which does not exist"),
        ({"bufferViews": [{"buffer": 0, "byteLength": 8}]}, "do not fit"),
    ],
)
def test_invalid_document_names_the_cause(builder, overrides, message):
    builder.add_primitive()
    builder.root |= overrides
    with pytest.raises(egoview.DataError, match=message):
        builder.decode_corners()


def test_texture_transform_scales_rotates_and_offsets_its_uv_set(builder):
    transform = {"scale": [2, 3], "rotation": np.pi / 2, "offset": [0.25, 0.5], "texCoord": 1}
    texture = builder.add_texture(RED_BLUE) | {"extensions": {"KHR_texture_transform": transform}}
    builder.add_primitive(make_material(texture=texture), TEXCOORD_0=0 * UV, TEXCOORD_1=UV)
    expected = np.c_[3 * UV[:, 1] + 0.25, 1 - (0.5 - 2 * UV[:, 0])]
    actual = decode_gltf(builder.encode_glb(), {})[0].uv.reshape(-1, 2)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize("mag_filter", [9728, 9729])
@pytest.mark.parametrize("wrap_modes", [(33071, 33648), (33648, 10497), (10497, 33071)])
def test_sampler_matches_numpy_padding(builder, wrap_modes, mag_filter, is_gray):
    pixels = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    pixels = pixels[..., [0, 0, 0]] if is_gray else pixels
    texture = builder.add_texture(
        pixels, wrapS=wrap_modes[0], wrapT=wrap_modes[1], magFilter=mag_filter
    )
    builder.add_primitive(make_material(texture=texture, **UNLIT), TEXCOORD_0=4 * UV - 2)
    pad_modes = [{33071: "edge", 33648: "symmetric", 10497: "wrap"}[mode] for mode in wrap_modes]
    padded = np.pad(pixels[..., 0].astype(float), ((0, 0), (12, 12)), pad_modes[0])
    padded = np.pad(padded, ((12, 12), (0, 0)), pad_modes[1])
    coordinates = (np.indices((SIZE, SIZE)) + 0.5) / SIZE * 16 + 3.5
    expected = map_coordinates(padded, coordinates, order=mag_filter - 9728)
    np.testing.assert_allclose(builder.render_image()[..., 0], expected, atol=4)


def test_webp_extension_replaces_the_fallback_image(builder):
    builder.add_primitive(make_material(texture=builder.add_texture(RED_BLUE), **UNLIT))
    webp = {"source": builder.add_image(np.uint8([[GREEN]]), "WEBP")}
    builder.root["textures"][0]["extensions"] = {"EXT_texture_webp": webp}
    assert (builder.render_image() == GREEN).all()


def test_base_color_is_the_linear_product_of_factor_vertex_color_and_texture(builder):
    factor, vertex_color, texel = [0.5, 1, 0.8], np.float32([0.5, 0.2, 1]), [255, 180, 150]
    material = make_material([*factor, 1], builder.add_texture(np.uint8([[texel]])), **UNLIT)
    builder.add_primitive(material, COLOR_0=np.tile(vertex_color, (6, 1)))
    expected = to_srgb(factor * vertex_color * to_linear(texel))
    np.testing.assert_allclose(builder.render_image()[32, 32], expected, atol=3)


def test_vertex_colors_are_interpolated_as_linear_intensities(builder):
    builder.add_primitive(make_material(**UNLIT), COLOR_0=UV[:, [0, 0, 0]].copy())
    expected = to_srgb((np.arange(SIZE) + 0.5) / SIZE)
    np.testing.assert_allclose(builder.render_image()[32, :, 0], expected, atol=10)


@pytest.mark.parametrize(
    "model",
    [
        {"diffuseFactor": [0, 1, 0, 1], "specularFactor": [1, 1, 1]},
        {"diffuseFactor": [0, 0, 0, 1], "specularFactor": [0, 1, 0]},
    ],
)
def test_specular_glossiness_color_replaces_the_base_color(builder, model):
    extensions = {"KHR_materials_pbrSpecularGlossiness": model} | UNLIT["extensions"]
    builder.add_primitive(make_material([1, 0, 0, 1], extensions=extensions))
    assert (builder.render_image() == GREEN).all()


@pytest.mark.parametrize("azimuth", [0, 50])
def test_emission_is_added_without_shading_from_its_own_uv_set(builder, azimuth):
    material = make_material(
        [0, 1, 0, 1],
        emissiveFactor=[0.1, 0, 0.25],
        emissiveTexture=builder.add_texture(RED_BLUE) | {"texCoord": 1},
        extensions={"KHR_materials_emissive_strength": {"emissiveStrength": 2}},
    )
    builder.add_primitive(material, TEXCOORD_1=1 - UV)
    pixels = builder.render_image(azimuth)[32, [24, 40]]
    np.testing.assert_allclose(pixels[:, [0, 2]], [[0, to_srgb(0.5)], [to_srgb(0.2), 0]], atol=1)
    assert (pixels[:, 1] > 60).all()
    assert (pixels[:, 1] < 245).all()


@pytest.mark.parametrize(
    ("properties", "opaque_fraction"),
    [
        ({}, 1),
        ({"alphaMode": "MASK"}, 0.5),
        ({"alphaMode": "MASK", "alphaCutoff": 0.75}, 0.25),
        ({"alphaMode": "MASK", "alphaCutoff": 0}, 1),
        ({"alphaMode": "MASK", "alphaCutoff": 1.1}, 0),
    ],
)
@pytest.mark.parametrize("alpha_source", ["texture", "vertices"])
def test_alpha_mask_cuts_color_and_depth(builder, alpha_source, properties, opaque_fraction):
    if alpha_source == "texture":
        pixels = np.uint8([[[*RED, alpha] for alpha in range(256)]])
        texture = builder.add_texture(pixels, wrapS=33071)
        builder.add_primitive(make_material(texture=texture, **properties, **UNLIT))
    else:
        colors = np.float32([[1, 0, 0, u] for u in UV[:, 0]])
        builder.add_primitive(make_material(**properties, **UNLIT), COLOR_0=colors)
    layers = builder.render_layers()
    is_opaque = np.tile(np.arange(SIZE) >= SIZE * (1 - opaque_fraction), (SIZE, 1))
    np.testing.assert_array_equal(layers["image"], np.where(is_opaque[..., None], RED, WHITE))
    np.testing.assert_array_equal(layers["depth"] > 0, is_opaque)


@pytest.mark.parametrize("alpha", [0, 0.25, 0.5, 0.75, 1])
def test_blended_face_mixes_with_a_coincident_face_behind_it(builder, alpha):
    builder.add_primitive(
        make_material([1, 0, 0, alpha], alphaMode="BLEND", doubleSided=True, **UNLIT)
    )
    builder.add_primitive(make_material([0, 0, 1, 1], doubleSided=True, **UNLIT))
    expected = [255 * alpha, 0, 255 * (1 - alpha)]
    np.testing.assert_allclose(builder.render_image()[20, 30], expected, atol=1)


@pytest.mark.parametrize("scale_x", [1, -1])
def test_one_sided_faces_are_culled_from_behind_also_when_mirrored(builder, scale_x):
    builder.add_primitive(make_material(texture=builder.add_texture(RED_BLUE), **UNLIT))
    green = make_material([0, 1, 0, 1], doubleSided=True, **UNLIT)
    builder.add_primitive(green, POSITION=SQUARE / 8 + np.float32([0, 0.5, 0.01]))
    builder.root["nodes"][0]["scale"] = [scale_x, 1, 1]
    assert builder.render_image()[48, [16, 48]].tolist() == [RED, BLUE][::scale_x]
    assert builder.render_image(180)[[16, 48], 32].tolist() == [GREEN, WHITE]


def test_opposite_one_sided_faces_are_not_duplicates(builder):
    builder.add_primitive(make_material([1, 0, 0, 1], **UNLIT))
    builder.add_primitive(make_material([0, 0, 1, 1], **UNLIT), POSITION=SQUARE[::-1].copy())
    assert [builder.render_image(azimuth)[9, 30].tolist() for azimuth in (0, 180)] == [RED, BLUE]


def test_scene_exported_by_trimesh_has_the_same_triangles():
    scene = trimesh.Scene()
    for seed in range(3):
        transform = trimesh.transformations.random_rotation_matrix(translate=5, seed=seed)
        scene.add_geometry(trimesh.creation.icosphere(1), transform=transform)
    meshes = decode_gltf(scene.export(file_type="glb"), {})
    actual = np.concatenate([mesh.vertices[mesh.faces] for mesh in meshes])
    np.testing.assert_allclose(np.sort(actual, 0), np.sort(scene.triangles, 0), atol=1e-5)


def list_json_slots(value):
    """Return (container, key) for every value that is nested in `value`."""
    keys = value if isinstance(value, dict) else range(len(value))
    slots = [(value, key) for key in keys]
    for key in keys:
        if isinstance(value[key], dict | list):
            slots += list_json_slots(value[key])
    return slots


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_corrupted_gltf_is_usable_or_raises_data_error(builder):
    add_draco_primitive(builder)
    texture = builder.add_texture(np.uint8([[[*RED, 9]]]), wrapS=33648)
    material = make_material(
        texture=texture, alphaMode="MASK", alphaCutoff=0.5, emissiveFactor=[1, 0, 0]
    )
    colors = np.ones((6, 4), np.float32)
    primitive = builder.add_primitive(
        material, COLOR_0=colors, JOINTS_0=np.zeros((6, 4), np.uint8), WEIGHTS_0=colors
    )
    primitive |= {"mode": 5, "indices": builder.add_accessor(np.uint8([0, 1, 5, 2]))}
    primitive["targets"] = [{"POSITION": primitive["attributes"]["POSITION"]}]
    instancing = {"attributes": {"SCALE": builder.add_accessor(np.float32([[1, -2, 3]] * 2))}}
    builder.root["nodes"] = [
        {"mesh": 0, "skin": builder.add_entry("skins", {"joints": [1]}), "children": [1]},
        {"mesh": 0, "weights": [1], "extensions": {"EXT_mesh_gpu_instancing": instancing}},
    ]
    builder.render_image()
    values = [-1, 0, 1, 2, 3, 0.5, 10**9, 1e300, np.nan, None, "", "VEC2", "SCALAR", [], [1], {}]
    json_edits = st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(values)), max_size=2)
    byte_edits = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=3)

    @settings(max_examples=RANDOM_EXAMPLE_COUNT or 150, derandomize=not RANDOM_EXAMPLE_COUNT)
    @given(json_edits, byte_edits)
    def check_corrupted_file(json_edits, byte_edits):
        corrupted = copy.deepcopy(builder)
        slots = list_json_slots(corrupted.root)
        for index, value in json_edits:
            container, key = slots[index % len(slots)]
            container[key] = value
        corrupted.buffer = bytearray(builder.buffer)
        for index, value in byte_edits:
            corrupted.buffer[index % len(builder.buffer)] = value
        with suppress(egoview.DataError):
            corrupted.render_image()

    check_corrupted_file()


def test_khronos_samples_open_unless_they_require_meshopt(real_data_directory):
    paths = sorted((real_data_directory / "gltf-samples").glob("*/glTF*/*.gltf"))
    assert paths
    for path in paths:
        if path.parent.name == "glTF-Meshopt":
            with pytest.raises(egoview.DataError, match="KHR_meshopt_compression"):
                egoview.open_world(path)
        else:
            assert egoview.open_world(path).render([0], [(20, 20)]).min() < 200, path
