"""The materials of a glTF file: base color, alpha, emission, and their textures."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.mesh import Mesh, Opacity, Sampler, TextureMap, WrapMode
from egoview.envs.formats.gltf.document import Document, JsonObject, get_extension
from egoview.envs.formats.gltf.primitives import Primitive
from egoview.envs.formats.images import convert_to_rgb, encode_srgb, open_image

EMISSIVE_STRENGTH_EXTENSION = "KHR_materials_emissive_strength"
SPECULAR_GLOSSINESS_EXTENSION = "KHR_materials_pbrSpecularGlossiness"
UNLIT_EXTENSION = "KHR_materials_unlit"
TEXTURE_TRANSFORM_EXTENSION = "KHR_texture_transform"
IMAGE_EXTENSIONS = ("EXT_texture_webp", "EXT_texture_avif")
MATERIAL_EXTENSIONS = (
    EMISSIVE_STRENGTH_EXTENSION,
    SPECULAR_GLOSSINESS_EXTENSION,
    UNLIT_EXTENSION,
    TEXTURE_TRANSFORM_EXTENSION,
    *IMAGE_EXTENSIONS,
)
WRAP_MODES = {33071: WrapMode.CLAMP, 33648: WrapMode.MIRROR}
NEAREST_FILTER = 9728
DEFAULT_ALPHA_CUTOFF = 0.5
MAX_METAL_DIFFUSE = 0.02
MIN_METAL_SPECULAR = 0.5
WHITE_TEXTURE = np.full((1, 1, 3), 255, np.uint8)


class DecodedImage(NamedTuple):
    """An image's RGB uint8 (H, W, 3), and its alpha in the same form unless it is opaque."""

    rgb: NDArray
    alpha: NDArray | None


class MaterialReader:
    """Applies a file's materials to meshes. Each image is decoded once, and only if it is used."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._images: dict[int, DecodedImage | None] = {}
        self._emission_textures: dict[tuple[int, bytes], NDArray] = {}

    def apply_material(self, mesh: Mesh, primitive: Primitive, index: int | None) -> Mesh:
        """Return `mesh`, the geometry of `primitive`, with its vertex colors and material."""
        if index is None and not primitive.has_attribute("COLOR_0"):
            return mesh
        material = {} if index is None else self._document.get_entry("materials", index)
        factor, texture_info = _get_base_color(material)
        if primitive.has_attribute("COLOR_0"):
            vertex_colors = primitive.read_attribute("COLOR_0")
            factor = np.tile(factor, (len(vertex_colors), 1))
            factor[:, : vertex_colors.shape[1]] *= vertex_colors
        factor = np.nan_to_num(factor).clip(0, 1)
        # Factors and vertex colors are linear, whereas textures and the renderer are sRGB.
        colors, alphas = encode_srgb(factor[..., :3]), factor[..., 3]
        if factor.ndim == 2:
            colors, alphas = colors[mesh.faces], alphas[mesh.faces]
        color_map, alpha_map = self._read_texture_maps(primitive, texture_info)
        if color_map is not None:
            mesh = replace(mesh, **color_map._asdict())
        is_unlit = UNLIT_EXTENSION in material.get("extensions", {})
        return replace(
            mesh,
            colors=colors,
            emission=None if is_unlit else self._read_emission(primitive, material),
            opacity=_make_opacity(material, alpha_map, np.broadcast_to(alphas, mesh.faces.shape)),
            interpolates_intensity=factor.ndim == 2,
            is_unlit=is_unlit,
            # Files without materials are mostly converted from formats with no winding order.
            is_two_sided=index is None or bool(material.get("doubleSided")),
        )

    def _read_emission(self, primitive: Primitive, material: JsonObject) -> TextureMap | None:
        strength = get_extension(material, EMISSIVE_STRENGTH_EXTENSION).get("emissiveStrength", 1)
        factor = np.nan_to_num(
            np.array(material.get("emissiveFactor", (0, 0, 0)), float) * strength
        )
        if not factor.any():
            return None
        emission: TextureMap | None = _make_white_map(len(primitive.faces))
        if "emissiveTexture" in material:
            emission, _ = self._read_texture_maps(primitive, material["emissiveTexture"])
        if emission is None:
            return None
        key = id(emission.texture), factor.tobytes()
        if key not in self._emission_textures:
            table = encode_srgb(_decode_srgb(np.arange(256))[:, None] * factor)
            self._emission_textures[key] = table[emission.texture, np.arange(3)]
        return emission._replace(texture=self._emission_textures[key])

    def _read_texture_maps(
        self, primitive: Primitive, texture_info: JsonObject | None
    ) -> tuple[TextureMap | None, TextureMap | None]:
        """Return the maps of a texture's colors and of its alpha, each None if it is missing."""
        if texture_info is None:
            return None, None
        texture = self._document.get_entry("textures", texture_info["index"])
        uv = _read_uv(primitive, texture_info)
        image = None if uv is None else self._find_image(texture)
        if uv is None or image is None:
            return None, None
        sampler = {}
        if "sampler" in texture:
            sampler = self._document.get_entry("samplers", texture["sampler"])
        color_map = TextureMap(image.rgb, uv, _convert_sampler(sampler))
        return color_map, None if image.alpha is None else color_map._replace(texture=image.alpha)

    def _find_image(self, texture: JsonObject) -> DecodedImage | None:
        """Return the first of a texture's alternative images that is present."""
        for entry in (*(get_extension(texture, name) for name in IMAGE_EXTENSIONS), texture):
            index = entry.get("source")
            if index is None:
                continue
            if index not in self._images:
                self._images[index] = self._decode_image(index)
            if self._images[index] is not None:
                return self._images[index]
        return None

    def _decode_image(self, index: int) -> DecodedImage | None:
        entry = self._document.get_entry("images", index)
        if "bufferView" in entry:
            data: bytes | None = bytes(self._document.read_buffer_view(entry["bufferView"]))
        else:
            data = self._document.read_uri(entry["uri"])
        if data is None:
            return None
        try:
            with open_image(data) as image:
                rgb = convert_to_rgb(image, ignore_alpha=True)
                if not image.has_transparency_data:
                    return DecodedImage(rgb, None)
                alpha = np.asarray(image.convert("RGBA").getchannel("A"))[..., None]
        except DataError as error:
            raise DataError(f"has the texture images[{index}], which {error}") from None
        return DecodedImage(rgb, np.broadcast_to(alpha, rgb.shape) if alpha.min() < 255 else None)


def _get_base_color(material: JsonObject) -> tuple[NDArray, JsonObject | None]:
    """Return a material's linear RGBA factor (4,), and its reference to a color texture."""
    if SPECULAR_GLOSSINESS_EXTENSION not in material.get("extensions", {}):
        model = material.get("pbrMetallicRoughness", {})
        return np.array(model.get("baseColorFactor", (1,) * 4), float), model.get(
            "baseColorTexture"
        )
    model = get_extension(material, SPECULAR_GLOSSINESS_EXTENSION)
    factor = np.array(model.get("diffuseFactor", (1,) * 4), float)
    specular = model.get("specularFactor", (0, 0, 0))
    # In this model a metal has a black diffuse color, and is seen in its specular color.
    is_metal = factor[:3].max() < MAX_METAL_DIFFUSE and max(specular) > MIN_METAL_SPECULAR
    if is_metal and not {"diffuseTexture", "specularGlossinessTexture"} & model.keys():
        factor[:3] = specular
    return factor, model.get("diffuseTexture")


def _make_opacity(
    material: JsonObject, alpha_map: TextureMap | None, corner_alphas: NDArray
) -> Opacity | None:
    """Return the opacity of faces with `corner_alphas` (F, 3), or None if they are opaque."""
    mode = material.get("alphaMode")
    cutoff = float(material.get("alphaCutoff", DEFAULT_ALPHA_CUTOFF)) if mode == "MASK" else None
    if mode not in ("MASK", "BLEND"):
        return None
    if alpha_map is None and corner_alphas.min() >= (1 if cutoff is None else cutoff):
        return None
    return Opacity(alpha_map or _make_white_map(len(corner_alphas)), corner_alphas, cutoff)


def _make_white_map(face_count: int) -> TextureMap:
    return TextureMap(WHITE_TEXTURE, np.zeros((face_count, 3, 2), np.float32))


def _read_uv(primitive: Primitive, texture_info: JsonObject) -> NDArray | None:
    """Return a texture's coordinates (F, 3, 2), with v up, or None if the primitive lacks them."""
    transform = get_extension(texture_info, TEXTURE_TRANSFORM_EXTENSION)
    name = f"TEXCOORD_{transform.get('texCoord', texture_info.get('texCoord', 0))}"
    if not primitive.has_attribute(name):
        return None
    angle = transform.get("rotation", 0)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    scaled = primitive.read_attribute(name)[:, [0, 1]] * transform.get("scale", (1, 1))
    u, v = (scaled @ rotation.T + transform.get("offset", (0, 0))).T
    return np.c_[u, 1 - v][primitive.faces]


def _convert_sampler(entry: JsonObject) -> Sampler:
    wrap_u, wrap_v = (
        WRAP_MODES.get(entry.get(key, 0), WrapMode.REPEAT) for key in ("wrapS", "wrapT")
    )
    return Sampler(wrap_u, wrap_v, is_nearest=entry.get("magFilter") == NEAREST_FILTER)


def _decode_srgb(values: NDArray) -> NDArray:
    """Return linear intensities in [0, 1] from sRGB values in [0, 255]."""
    encoded = values / 255
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
