"""Renders Jinja templates to self-contained HTML files, with images embedded as data URLs."""

import base64
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from egoview.core.arrays import NDArray

JPEG_QUALITY = 88


def write_html(path: Path, template_name: str, **context: object) -> None:
    """Render a template of scripts/templates to `path`, which must not exist."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("egoview.scripts"),
        autoescape=True,
        # A renamed attribute must raise an error instead of leaving a section empty.
        undefined=jinja2.StrictUndefined,
    )
    html = environment.get_template(template_name).render(context)
    with path.open("x", encoding="utf-8", errors="replace") as file:
        file.write(html)


def _encode_data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_image_url(image: NDArray, image_format: str) -> str:
    """Return the data URL of a uint8 image (H, W, 3), compressed as "png" or "jpeg"."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, image_format, quality=JPEG_QUALITY)
    return _encode_data_url(buffer.getvalue(), image_format)


def encode_figure_url(figure: Figure) -> str:
    """Return the data URL of `figure` as an SVG file without metadata."""
    buffer = io.BytesIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", dpi=150, metadata=no_metadata)
    return _encode_data_url(buffer.getvalue(), "svg+xml")
