"""OBJ, PLY and OFF: polygons, colors and textures, against geometry and the formats' writers."""

import contextlib
import io
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import egoview
from egoview.core.geometry.mesh import DEFAULT_GRAY, WrapMode
from egoview.envs.formats import mesh_text
from egoview.envs.formats.meshes import decode_mesh
from egoview.envs.formats.obj import decode_obj
from egoview.envs.formats.off import decode_off
from egoview.envs.formats.ply import decode_ply
from egoview.envs.formats.polygons import triangulate_polygons

RED = [255, 0, 0]
BLUE = [0, 0, 255]
SQUARE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
OBJ_VERTICES = (
    "v -2 -1 0\nv 0 -1 0\nv 0 1 0\nv -2 1 0\nv 2 -1 0\nv 2 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
)
LEFT_FACE = "f 1/1 2/2 3/3 4/4\n"
RIGHT_FACE = "f 2/1 5/2 6/3 3/4\n"
U_OUTLINE = [(3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3), (0, 0), (3, 0)]
PLY_ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
STRUCT_CODES = {"uchar": "B", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
XYZ = ["float x", "float y", "float z"]
INDEX_LIST = "list uchar int vertex_indices"


def encode_png(color):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), tuple(color)).save(buffer, "png")
    return buffer.getvalue()


def encode_ply(encoding, elements, comments=()):
    """Return a PLY file of `{element name: (property declarations, rows)}`."""
    header, body = ["ply", f"format {encoding} 1.0", *comments], b""
    for name, (properties, rows) in elements.items():
        header += [f"element {name} {len(rows)}", *(f"property {text}" for text in properties)]
        for row in rows:
            codes, values = "", []
            for text, value in zip(properties, row, strict=True):
                types = [STRUCT_CODES.get(word) for word in text.split()]
                is_list = text.startswith("list")
                codes += types[1] + types[2] * len(value) if is_list else types[0]
                values += [len(value), *value] if is_list else [value]
            if encoding == "ascii":
                body += " ".join(map(str, values)).encode() + b"\n"
            else:
                body += struct.pack(("<" if "little" in encoding else ">") + codes, *values)
    return "\n".join([*header, "end_header\n"]).encode() + body


def encode_polygons(file_format, vertices, polygons):
    """Return the suffix and the contents of a file. `file_format` may be a PLY encoding."""
    if file_format in PLY_ENCODINGS:
        face_rows = [[polygon] for polygon in polygons]
        elements = {"vertex": (XYZ, vertices), "face": ([INDEX_LIST], face_rows)}
        return ".ply", encode_ply(file_format, elements)
    if file_format == "obj":
        rows = [["v", *vertex] for vertex in vertices]
        rows += [["f", *np.add(polygon, 1)] for polygon in polygons]
    else:
        rows = [["OFF"], [len(vertices), len(polygons), 0], *vertices]
        rows += [[len(polygon), *polygon] for polygon in polygons]
    return f".{file_format}", "\n".join(" ".join(map(str, row)) for row in rows).encode()


def compute_area(vertices, faces):
    return trimesh.triangles.area(vertices[faces]).sum()


def render_halves(directory, files):
    """Return the brightest channel of the left and of the right square of a.obj."""
    for name, contents in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    image = egoview.open_world(directory / "a.obj", split="all").render([0], [(0, 0)], 32)[0]
    return image[16, [10, 22]].argmax(axis=1).tolist()


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), corner_count=st.integers(4, 30))
def test_triangulation_has_area_of_simple_polygon_in_any_plane(seed, corner_count):
    rng = np.random.default_rng(seed)
    angles = (np.arange(corner_count) + rng.uniform(0, 0.9, corner_count)) / corner_count
    radii = rng.uniform(0.05, 1, corner_count)
    x, y = radii * np.cos(2 * np.pi * angles), radii * np.sin(2 * np.pi * angles)
    shoelace_area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    vertices = Rotation.random(rng=rng).apply(np.stack([x, y, 0 * x], axis=1)) + 100
    indices = np.arange(corner_count)
    faces = triangulate_polygons(vertices, indices, np.array([corner_count])).faces
    assert compute_area(vertices, faces) == pytest.approx(shoelace_area, rel=1e-5)


def test_triangulation_leaves_hole_of_keyhole_polygon_open():
    outline = [(0, 0), (3, 0), (3, 3), (0, 3), (1, 1), (1, 2), (2, 2), (2, 1)]
    vertices = np.pad(np.array(outline, float), ((0, 0), (0, 1)))
    indices = np.array([0, 1, 2, 3, 0, 4, 5, 6, 7, 4])
    assert (
        compute_area(vertices, triangulate_polygons(vertices, indices, np.array([10])).faces) == 8
    )


@pytest.mark.parametrize("file_format", ["obj", "off", *PLY_ENCODINGS])
def test_mixed_polygons_keep_their_area(file_format, monkeypatch):
    monkeypatch.setattr(mesh_text, "CHUNK_BYTES", 20)
    vertices = [(x, 0, z) for x, z in U_OUTLINE]
    concave_quad = [7, 0, 2, 6]
    polygons = [[6, 7, 0], list(range(8)), [1, 2, 3, 4], [0, 1], concave_quad]
    suffix, data = encode_polygons(file_format, vertices, polygons)
    (mesh,) = decode_mesh(data, suffix, {}, "y")
    assert compute_area(mesh.vertices, mesh.faces) == pytest.approx(4.5 + 7 + 2 + 3)


@pytest.mark.parametrize(
    ("libraries", "first_name"),
    [
        ("mtllib a.mtl\nmtllib b.mtl", "a.mtl"),
        ("mtllib a.mtl b.mtl", "a.mtl"),
        ("mtllib my red.mtl b.mtl # comment", "my red.mtl"),
        ('mtllib "my red.mtl" ./b.mtl', "my red.mtl"),
    ],
)
def test_obj_reads_all_material_libraries(tmp_path, libraries, first_name):
    files = {
        "a.obj": f"{libraries}\n{OBJ_VERTICES}usemtl M #1\n{LEFT_FACE}usemtl b\n{RIGHT_FACE}",
        first_name: "newmtl M #1\nKd 1 0 0\n",
        "b.mtl": "newmtl b\nmap_Kd -o 0 0 -imfchan r blue sky.png -bm 1\n",
        "blue sky.png": encode_png(BLUE),
    }
    assert render_halves(tmp_path, files) == [0, 2]


def test_obj_libraries_may_repeat_material_and_texture_names(tmp_path):
    faces = f"mtllib a/m.mtl\nusemtl m\n{LEFT_FACE}mtllib b/m.mtl\nusemtl m\n{RIGHT_FACE}"
    files = {"a.obj": OBJ_VERTICES + faces}
    for name, color in (("a", RED), ("b", BLUE)):
        files |= {f"{name}/m.mtl": "newmtl m\nmap_Kd t.png", f"{name}/t.png": encode_png(color)}
    assert render_halves(tmp_path, files) == [0, 2]


@pytest.mark.parametrize("statement", ["", "usemtl other\n", "usemtl ONLY\n"])
def test_obj_applies_only_material_without_matching_usemtl(statement):
    text = f"mtllib a.mtl\n{OBJ_VERTICES}{statement}{LEFT_FACE}"
    (mesh,) = decode_obj(text.encode(), {"a.mtl": b"newmtl only\nKd 1 0 0"})
    assert mesh.colors.tolist() == RED


@pytest.mark.parametrize("face", ["f 2 5 6", "f 2//1 5//1 6//1", "f 2/ 5/ 6/", "f 2/9 5/9 6/9"])
def test_obj_face_without_uvs_has_diffuse_color_beside_textured_faces(face):
    text = f"mtllib a.mtl\n{OBJ_VERTICES}usemtl m\n{face}\nf 1/-4/1 2/-3/1 \\\n 3/-2/1\n"
    dependencies = {"a.mtl": b"newmtl m\nKd 0 0 1\nmap_Kd t.png", "t.png": encode_png(RED)}
    textured, plain = decode_obj(text.encode(), dependencies)
    assert textured.uv.tolist() == [[[0, 0], [1, 0], [1, 1]]]
    assert (plain.colors.tolist(), plain.texture) == (BLUE, None)


def test_map_kd_options_transform_and_clamp_uvs():
    reference = "-clamp on -s 2 3 1 -o -.5 1e-1 1.png"
    dependencies = {"a.mtl": f"newmtl m\nmap_Kd {reference}".encode(), reference: encode_png(RED)}
    (mesh,) = decode_obj(f"mtllib a.mtl\n{OBJ_VERTICES}f 1/1 2/2 3/3".encode(), dependencies)
    np.testing.assert_allclose(mesh.uv[0], [(-0.5, 0.1), (1.5, 0.1), (1.5, 3.1)])
    assert mesh.sampler.wrap_u is mesh.sampler.wrap_v is WrapMode.CLAMP


@pytest.mark.parametrize(
    ("material", "texture_color", "expected"),
    [
        ("", RED, [[RED] * 3]),
        ("Kd .8 .8 .8", RED, [[RED] * 3]),
        ("map_Kd t.png", [255] * 3, [[RED] * 3]),
        ("map_Kd t.png", RED, None),
    ],
    ids=["no material", "diffuse color", "tinted texture", "copy of texture"],
)
def test_obj_keeps_vertex_colors_beside_uvs(material, texture_color, expected):
    text = "mtllib a.mtl\nv 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 0 1 0 1 0 0\nvt 0 0\nf 1/1 2/1 3/1"
    dependencies = {"a.mtl": f"newmtl m\n{material}".encode(), "t.png": encode_png(texture_color)}
    (mesh,) = decode_obj(text.encode(), dependencies)
    assert (None if mesh.colors is None else mesh.colors.tolist()) == expected


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@pytest.mark.parametrize("element", ["vertex", "face"])
@pytest.mark.parametrize(
    ("properties", "values"),
    [
        (["uchar diffuse_red", "uchar diffuse_green", "uchar diffuse_blue"], [255, 51, 0]),
        (["float r", "float g", "float b"], [1.0, 0.2, 0.0]),
        (["double Red", "double Green", "double Blue"], [255.0, 51.0, 0.0]),
        (["ushort red", "ushort green", "ushort blue"], [65535, 13107, 0]),
        (["uint rgba"], [0xFFFF3300]),
    ],
)
def test_ply_reads_color_conventions(encoding, element, properties, values):
    elements = {
        "vertex": ([*XYZ, "float s", "float t"], [[*vertex, 0, 0] for vertex in SQUARE]),
        "face": ([INDEX_LIST], [[[0, 1, 2]], [[0, 1, 2, 3]]]),
    }
    declarations, rows = elements[element]
    elements[element] = [*declarations, *properties], [[*row, *values] for row in rows]
    (mesh,) = decode_ply(encode_ply(encoding, elements), {})
    assert mesh.colors.tolist() == [[[255, 51, 0]] * 3] * 3


def encode_textured_ply(encoding):
    rows = [[[0, 1, 2], [0, 0, 1, 0, 1, 1], 1], [[0, 1, 2, 3], [0.5] * 8, 0], [[0, 2, 3], [], 0]]
    elements = {
        "face": ([INDEX_LIST, "list uchar float texcoord", "int texnumber"], rows),
        "vertex": (XYZ, SQUARE),
    }
    return encode_ply(encoding, elements, ["comment TextureFile a b.png", "comment TextureFile t"])


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_ply_applies_each_texture_to_its_faces(encoding):
    dependencies = {"a b.png": encode_png(RED), "t": encode_png(BLUE)}
    quad, plain, triangle = decode_ply(encode_textured_ply(encoding), dependencies)
    assert (len(quad.faces), quad.texture[0, 0].tolist(), plain.texture) == (2, RED, None)
    assert triangle.texture[0, 0].tolist() == BLUE
    np.testing.assert_array_equal(triangle.uv, triangle.vertices[triangle.faces][..., :2])


def test_ply_reads_triangle_strips():
    strips = (["list int int vertex_indices"], [[[0, 1, 3, 2, -1, 0, 1, 2]]])
    data = encode_ply("binary_little_endian", {"vertex": (XYZ, SQUARE), "tristrips": strips})
    assert decode_ply(data, {})[0].faces.tolist() == [[0, 1, 3], [1, 3, 2], [0, 1, 2]]


def test_off_keeps_colors_of_partly_colored_faces():
    text = "OFF 3 3 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2 255 0 0\n3 0 1 2\n3 0 1 2 0 .2 1 1\n"
    expected = [RED, [DEFAULT_GRAY] * 3, [0, 51, 255]]
    assert decode_off(text.encode()).colors[:, 0].tolist() == expected


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".off"])
def test_decoded_triangles_match_trimesh_export(suffix):
    sphere = trimesh.creation.icosphere(1)
    data = sphere.export(file_type=suffix[1:])
    (mesh,) = decode_mesh(data.encode() if isinstance(data, str) else data, suffix, {}, "y")
    np.testing.assert_allclose(mesh.vertices[mesh.faces] * (1, -1, -1), sphere.triangles, atol=1e-6)


FUZZED_FILES = [
    (".obj", f"mtllib a.mtl\n{OBJ_VERTICES}usemtl m\n{LEFT_FACE}f 1 2 5 6 -4//1\n".encode()),
    encode_polygons("off", [(x, 0, z) for x, z in U_OUTLINE], [range(8), [0, 1, 2]]),
    *((".ply", encode_textured_ply(encoding)) for encoding in PLY_ENCODINGS),
]


@settings(max_examples=200)
@given(
    file=st.sampled_from(FUZZED_FILES),
    position=st.floats(0, 1),
    deleted_count=st.integers(0, 8),
    inserted=st.binary(max_size=4) | st.sampled_from([b"9" * 20, b"-1", b"nan", b"/", b"\n"]),
)
def test_corrupt_polygon_file_decodes_or_raises_data_error(file, position, deleted_count, inserted):
    suffix, data = file
    index = int(position * len(data))
    dependencies = {"a.mtl": b"newmtl m\nmap_Kd t", "t": encode_png(RED)}
    corrupt_data = data[:index] + inserted + data[index + deleted_count :]
    with contextlib.suppress(egoview.DataError):
        for mesh in decode_mesh(corrupt_data, suffix, dependencies, "y"):
            assert mesh.uv is None or mesh.uv.shape == (len(mesh.faces), 3, 2)
            assert mesh.colors is None or mesh.colors.shape in ((3,), (len(mesh.faces), 3, 3))


@pytest.mark.parametrize("names", ["color_r color_g color_b", "diffuse_r diffuse_g diffuse_b"])
def test_ply_reads_prefixed_colors_and_ignores_unused_nan_vertex(names):
    properties = [*XYZ, *(f"uchar {name}" for name in names.split())]
    rows = [(*vertex, *RED) for vertex in [*SQUARE, [np.nan] * 3]]
    elements = {"vertex": (properties, rows), "face": ([INDEX_LIST], [([0, 1, 2, 3],)])}
    data = encode_ply("binary_little_endian", elements, ["comment the last line is end_header"])
    (mesh,) = decode_mesh(data, ".ply", {}, "y")
    assert (mesh.colors == RED).all()
    assert len(mesh.faces) == 2


def test_mtl_color_may_have_decimal_commas():
    data = f"mtllib a.mtl\nusemtl a\n{OBJ_VERTICES}{LEFT_FACE}".encode()
    (mesh,) = decode_obj(data, {"a.mtl": b"newmtl a\nKd 1,0 0,2 0,0\n"})
    assert mesh.colors.tolist() == [255, 51, 0]


@pytest.mark.parametrize(("columns", "expected"), [("255 0 0", RED), ("0 0 1", None)])
def test_off_without_color_flag_has_colors_unless_they_may_be_normals(columns, expected):
    vertices = "".join(f"{x} {y} {z} {columns}\n" for x, y, z in SQUARE)
    colors = decode_off(f"OFF\n4 1 0\n{vertices}4 0 1 2 3\n".encode()).colors
    assert (None if colors is None else colors[0, 0].tolist()) == expected
