"""What PaddleX does to a page's regions after the detector, where the YAML asks for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .common import by_class, overlaps

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Parameters

DEFAULTS: Parameters = {"layout_nms": False, "layout_merge_bboxes_mode": "union", "layout_unclip_ratio": 1.0}
_MERGE_MODES = ("union", "large", "small")
_SAME_CLASS, _OTHER_CLASS = 0.6, 0.98  # the IoU from which the worse of two boxes goes
_INSIDE = 0.9  # of a box's area


def arranged(rows: np.ndarray, parameters: Parameters, labels: Sequence[str]) -> np.ndarray:
    """Rows of (class, score, x1, y1, x2, y2, ...) in the photo's pixels, the best first: thinned out and enlarged."""
    if parameters.get("layout_nms"):
        rows = rows[_unsuppressed(rows)]
    if "layout_merge_bboxes_mode" in parameters:
        rows = rows[_unmerged(rows, parameters["layout_merge_bboxes_mode"], labels)]
    if ratio := parameters.get("layout_unclip_ratio"):
        own = [ratio.get(str(int(index)), 1) if isinstance(ratio, dict) else ratio for index in rows[:, 0]]
        growth = (rows[:, 4:6] - rows[:, 2:4]) * (np.reshape([np.resize(each, 2) for each in own], (-1, 2)) - 1) / 2
        rows[:, 2:6] += np.hstack([-growth, growth])
    return rows


def _unsuppressed(rows: np.ndarray) -> np.ndarray:
    boxes = rows[:, 2:6] + np.array([0, 0, 1, 1])  # each includes its last pixel
    clashes = np.triu(overlaps(boxes, boxes) >= np.where(rows[:, :1] == rows[:, 0], _SAME_CLASS, _OTHER_CLASS), 1)
    kept = np.ones(len(rows), bool)
    for index, later in enumerate(clashes):
        kept &= ~(later & kept[index])
    return kept


def _unmerged(rows: np.ndarray, mode: str | dict[str, str], labels: Sequence[str]) -> np.ndarray:
    """Of a box and one inside it, "large" keeps the outer and "small" the inner. A formula is inside only a formula."""
    modes = by_class(mode, rows[:, 0], "union")
    if not np.isin(modes, _MERGE_MODES).all():
        raise ValueError(f"layout_merge_bboxes_mode is one of {', '.join(_MERGE_MODES)}")
    inside = (overlaps(rows[:, 2:6], rows[:, 2:6], of_first=True) >= _INSIDE) & ~np.eye(len(rows), dtype=bool)
    is_formula = rows[:, 0] == (labels.index("formula") if "formula" in labels else -1)
    inside &= ~is_formula[:, None] | is_formula  # [inner, outer]
    kept = np.logical_not(inside[:, modes == "large"].any(axis=1))
    groups = rows[:, 0] if isinstance(mode, dict) else np.zeros(len(rows))
    for group in np.unique(groups[modes == "small"]):
        small = inside & (groups == group)[:, None]
        kept &= ~small.any(axis=0) | small.any(axis=1)
    return kept
