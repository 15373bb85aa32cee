"""Pictures of known text, on which a text model shows whether its settings are right."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_HEIGHT = 48


def drawn_line(text: str) -> np.ndarray:
    font = ImageFont.load_default(32)
    picture = Image.new("RGB", (int(font.getlength(text)) + 16, _HEIGHT), "white")
    ImageDraw.Draw(picture).text((8, 4), text, "black", font)
    return np.asarray(picture)


def drawn_page() -> tuple[np.ndarray, list[tuple[int, int]]]:
    """A page, and a point (x, y) in each of its lines."""
    page, points = np.full((320, 320, 3), 255, np.uint8), []
    for number, text in enumerate(("Invoice", "Number", "20481357")):
        line, top = drawn_line(text), 32 + 96 * number
        page[top : top + _HEIGHT, 48 : 48 + line.shape[1]] = line
        points.append((48 + line.shape[1] // 2, top + _HEIGHT // 2))
    return page, points
