"""Inputs for a golden sample that hold nothing of the user's: pictures that we draw, and then noise."""

import contextlib
import functools
from collections.abc import Iterator

import cv2
import numpy as np

from p2o_opt.data.samples import Feed, photo_sample
from p2o_opt.data.synthetic import runnable, synthetic_feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.signature import Port
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline

_PICTURES, _SHAPES, _SECONDS = 4, 12, 10


def generated_feeds(baseline: Baseline) -> Iterator[Feed]:
    """The best first. The model may not run on all of them."""
    is_line = baseline.task.name == "text_recognition"
    for seed in range(_PICTURES) if baseline.config.preprocessing else ():
        draw = functools.partial(_line if is_line else _scene, seed)
        with contextlib.suppress(InputError):  # it may have an input that no photo fills
            yield photo_sample("a drawn picture", draw, baseline.inputs, baseline.config.preprocessing)()
    if not baseline.reference.real:
        yield from baseline.reference.feeds
        return
    like = baseline.reference.feeds[0]
    with contextlib.suppress(VerificationError):
        yield synthetic_feed([Port(each.name, each.dtype, list(like[each.name].shape)) for each in baseline.inputs])
    with contextlib.suppress(VerificationError):
        yield from runnable(baseline.inputs, functools.partial(Session(baseline.model).run, timeout=_SECONDS))


def _line(seed: int) -> np.ndarray:
    line = np.full((48, 232, 3), 255, np.uint8)
    cv2.putText(line, f"GOLDEN {4821 + seed}", (6, 35), cv2.FONT_HERSHEY_SIMPLEX, 1.0, (0, 0, 0), 2, cv2.LINE_AA)
    return line


def _scene(seed: int) -> np.ndarray:
    """Discs and boxes with a line of text. It is small and flat, so that it adds little to the bundle."""
    random, scene = np.random.default_rng(seed), np.full((192, 256, 3), 128, np.uint8)
    for index in range(_SHAPES):
        x, y, size = random.integers((0, 0, 12), (256, 192, 64)).tolist()
        colour = random.integers(256, size=3).tolist()
        if index % 2:
            cv2.circle(scene, (x, y), size, colour, cv2.FILLED)
        else:
            cv2.rectangle(scene, (x - size, y - size), (x + size, y + size // 2), colour, cv2.FILLED)
    scene[128:176, 12:244] = _line(seed)
    return scene
