"""Where a photo's text is, at a cost that goes by the size of the text.

The detector first sees the photo shrunk. It then looks more closely, and only where it found something thin or faint,
or where the photo has fine strokes and it found nothing. Each look, and each tile of a large one, is pasted into one
map of probabilities, so a line may cross a seam.
"""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..decoders import text_detection
from ..decoders.geometry import Geometry
from ..preprocess import fixed_size, image_port, prepare
from ..steps import FitText, LimitSide

if TYPE_CHECKING:
    from ..decoders.common import Answer, Parameters
    from ..predictor import ModelPredictor

    Window = tuple[slice, slice]  # rows and columns

# The first scale, and the strength of strokes that earns a closer look. A detector needs text in a scene to be larger
# than on a plain ground, and a scene is full of strokes that are no text.
_ON_PAPER, _IN_A_SCENE = (0.5, 14.0), (text_detection.DEFAULTS["scene_scale"], 32.0)
_PAPER_SHARE, _PAPER_TONES = 0.75, 24  # so much of a page is within so many grey levels of its median
_LEAST_PIXELS, _MOST_PIXELS = 150_000, 2_000_000  # of a first look. Nothing is enlarged beyond the latter.
_TILE_PIXELS, _TILE_WIDTH, _OVERLAP = 1 << 20, 1536, 48
_STRIDE = 32  # a detector takes multiples of this
_FAINT, _SURE = 0.1, 0.8  # probabilities
_THICK = 3  # pixels of a look; DB's regions are about 0.4 times as high as their text
_SOLID = 0.7  # a single straight line fills this much of its rectangle
_STROKE = np.ones((1, 7), np.uint8)  # a fine stroke is narrower
_RULE, _SLANT = np.ones((31, 1), np.uint8), np.ones((1, 3), np.uint8)
_CELL, _CONTEXT = 8, np.ones((5, 9), np.uint8)  # windows are made of cells, with these around what is in doubt


def find_text(detector: ModelPredictor, photo: np.ndarray) -> Answer:
    """A size that the model's steps state is kept, unless it would shrink a picture that they mean to leave large."""
    size = photo.shape[0], photo.shape[1]
    limit = next((step for step in detector.steps if isinstance(step, LimitSide)), None)
    if isinstance(limit, FitText):
        heatmap = _searched(detector, photo)
    elif limit and limit.kind == "min" and max(size) > limit.max_side:
        heatmap = look(detector, photo, 1)
    else:
        return detector.at_once(photo)
    geometry = Geometry(size, heatmap.shape, (heatmap.shape[0] / size[0], heatmap.shape[1] / size[1]))
    return text_detection.decode([heatmap[None, None]], geometry, detector.parameters, ())


def in_a_scene(parameters: Parameters) -> tuple[float, float]:
    """`_IN_A_SCENE` for this detector. One that sees smaller text misses less, so strokes must be stronger to count."""
    usual, strength = _IN_A_SCENE
    scale = min(max(parameters.get("scene_scale", usual), usual / 2), 1)
    return scale, strength * (usual / scale) ** 2


def _searched(detector: ModelPredictor, photo: np.ndarray) -> np.ndarray:
    if photo.shape[0] * photo.shape[1] < _LEAST_PIXELS:  # its text may be too thin for a map of its own size
        photo, scales, strength = cv2.resize(photo, None, fx=2, fy=2), [0.5, 1.0], _ON_PAPER[1]
    else:
        first, strength = _ON_PAPER if _is_paper(photo) else in_a_scene(detector.parameters)
        scales = _scales(photo.shape[0] * photo.shape[1], first)
    heatmap, strokes = look(detector, photo, scales[0]), _strokes(photo)
    for seen, scale in zip(scales, scales[1:]):
        settled, windows = _doubts(heatmap, strokes, strength, _THICK / seen)
        if windows and any(_fixed_size(detector)):  # the smallest window would cost a whole tile
            windows = [_around(windows)]
        for window in windows:
            heatmap[window] = np.maximum(look(detector, photo[window], scale), heatmap[window] * settled[window])
    return heatmap


def _is_paper(photo: np.ndarray) -> bool:
    tones = photo[::16, ::16, 1].astype(int)
    return bool(np.mean(np.abs(tones - np.median(tones)) < _PAPER_TONES) > _PAPER_SHARE)


def _scales(pixels: int, usual: float) -> list[float]:
    """Each is at most twice the one before, and the last is at least 1."""
    least, most = math.sqrt(_LEAST_PIXELS / pixels), math.sqrt(_MOST_PIXELS / pixels)
    first = min(max(usual, least), most)
    last = max(min(2 * first, most), 1)
    return np.geomspace(first, last, 1 + math.ceil(math.log2(last / first))).tolist()


def _strokes(photo: np.ndarray) -> np.ndarray:
    """By how much each pixel is darker or lighter than both of its sides. Long rules and edges are left out."""
    grey = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)
    strokes = cv2.max(*(cv2.morphologyEx(grey, kind, _STROKE) for kind in (cv2.MORPH_BLACKHAT, cv2.MORPH_TOPHAT)))
    return cv2.subtract(strokes, cv2.morphologyEx(cv2.dilate(strokes, _SLANT), cv2.MORPH_OPEN, _RULE))


def _doubts(heatmap: np.ndarray, strokes: np.ndarray, strength: float, thick: float) -> tuple[np.ndarray, list[Window]]:
    """A mask of the lines that are found for good, and where to look again. Those lines are erased from `strokes`."""
    settled = np.zeros(heatmap.shape, np.uint8)
    doubtful = np.zeros([math.ceil(side / _CELL) for side in heatmap.shape], np.uint8)
    for outline in cv2.findContours((heatmap > _FAINT).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        centre, (length, breadth), angle = cv2.minAreaRect(outline)
        thickness = min(length, breadth)
        is_line = thickness >= thick and cv2.contourArea(outline) >= _SOLID * length * breadth
        if is_line and text_detection.mean_within(heatmap, outline[:, 0]) >= _SURE:
            cv2.fillPoly(settled, [outline], (1,))
            text = cv2.boxPoints((centre, (length + 2 * thickness, breadth + 2 * thickness), angle))
            cv2.fillConvexPoly(strokes, text.astype(np.int32), (0,))
        else:
            cv2.fillPoly(doubtful, [outline // _CELL], (1,))
    density = cv2.blur(strokes, (3 * _CELL, _CELL), anchor=(_CELL, 0))[::_CELL, ::_CELL]
    return settled, _windows(cv2.dilate(doubtful | (density >= strength), _CONTEXT))


def _windows(cells: np.ndarray) -> list[Window]:
    """Rectangles that cover the marked cells, and do not touch."""
    while True:
        _, *patches = cv2.connectedComponentsWithStats(cells, connectivity=4)[2].tolist()
        if all(area == width * height for _, _, width, height, area in patches):
            return [np.s_[y * _CELL : (y + h) * _CELL, x * _CELL : (x + w) * _CELL] for x, y, w, h, _ in patches]
        for x, y, width, height, _ in patches:
            cells[y : y + height, x : x + width] = 1


def _around(windows: list[Window]) -> Window:
    rows, columns = (slice(min(s.start for s in spans), max(s.stop for s in spans)) for spans in zip(*windows))
    return rows, columns


def look(detector: ModelPredictor, picture: np.ndarray, scale: float) -> np.ndarray:
    """The probability of text at each pixel, as the detector sees the picture at `scale`."""
    height, width = picture.shape[:2]
    if scale != 1:
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        smaller = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
        return cv2.resize(look(detector, smaller, 1), (width, height))
    fixed = _fixed_size(detector)
    widest = fixed[1] or min(_multiple(width), _TILE_WIDTH)
    highest = fixed[0] or min(_TILE_PIXELS // widest // _STRIDE * _STRIDE, 2 * _TILE_WIDTH)
    heatmap = np.empty((height, width), np.float32)
    for rows, columns in itertools.product(_spans(height, highest), _spans(width, widest)):
        seen, kept, within = zip(rows, columns)
        heatmap[kept] = _tile(detector, picture[seen])[within]
    return heatmap


def _spans(length: int, longest: int) -> list[tuple[slice, slice, slice]]:
    """Of each tile along one side: what it sees, what is kept of that, and where the latter lies within the former."""
    overlap = min(_OVERLAP, longest // 8)
    count = 1 if length <= longest else math.ceil(length / (longest - 2 * overlap))
    cuts, spans = [length * index // count for index in range(count + 1)], []
    for start, stop in zip(cuts, cuts[1:]):
        first = max(start - overlap, 0)
        spans.append((slice(first, stop + overlap), slice(start, stop), slice(start - first, stop - first)))
    return spans


def _tile(detector: ModelPredictor, picture: np.ndarray) -> np.ndarray:
    """The map runs on over the padding, at the bottom and the right."""
    height, width = (fixed or _multiple(side) for fixed, side in zip(_fixed_size(detector), picture.shape))
    padded = cv2.copyMakeBorder(picture, 0, height - len(picture), 0, width - picture.shape[1], cv2.BORDER_REPLICATE)
    steps = [step for step in detector.steps if not isinstance(step, LimitSide)]
    output, *_ = detector.engine.run(prepare(padded, steps, detector.inputs)[0]).values()
    heatmap = np.asarray(output[0], np.float32).reshape(output.shape[-2:])
    return heatmap if heatmap.shape == (height, width) else cv2.resize(heatmap, (width, height))


def _multiple(side: int) -> int:
    return side + -side % _STRIDE


def _fixed_size(detector: ModelPredictor) -> tuple[int, int]:
    image = image_port(detector.inputs)
    return fixed_size(image) if image else (0, 0)
