"""Draws text, such as class and file names from the user's dataset, on images."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont


def replace_unprintable(text: str) -> str:
    """Return `text` with "?" for the line breaks and invalid bytes that a file name can contain."""
    return "".join(character if character.isprintable() else "?" for character in text)


def draw_text(
    image: Image.Image, position: tuple[int, int], text: str, font_size: int, color: str
) -> None:
    """Draw `text` on `image` in place, with its top-left corner at `position` (x, y)."""
    from matplotlib import get_data_path

    # Pillow's default font covers little more than ASCII.
    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), font_size)
    ImageDraw.Draw(image).text(position, replace_unprintable(text), color, font)
