"""The script that times a bundle from photo to answer. It runs here or on a board, with a copy of inference/.

    python stages.pyz JOB.json PROFILE THREADS

Beside JOB.json lies work.zip, with the bundle's files and the photos. The answer is one line of JSON after MARK.
"""

from __future__ import annotations

import json
import signal
import sys
import threading
import time
import zipfile
from collections import Counter, defaultdict
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2

from p2o_opt.inference.bundle import Bundle, CannotLoad
from p2o_opt.inference.photos import PhotoFile
from p2o_opt.inference.predictor import ModelPredictor
from p2o_opt.inference.steps import PhotoError
from p2o_opt.runtime.measure import MARK, peak_memory, system

if TYPE_CHECKING:
    import numpy as np

    from p2o_opt.inference.engines import Engine

FILE, ANSWER = "file", "answer"  # the first stage and the last


class Clock:
    """Each moment goes to one stage: to a model that is running, or else to the work before the next one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.runs: Counter[str] = Counter()
        self._running: list[str] = []
        self._last, self._lock = time.perf_counter(), threading.Lock()

    def reset(self) -> None:
        self.seconds.clear()
        self.runs.clear()
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[self._running[0] if self._running else stage] += now - self._last
        self._last = now

    def started(self, role: str) -> None:
        with self._lock:
            self.lap(f"before the {role}")
            self._running.append(role)
            self.runs[role] += 1

    def ended(self, role: str) -> None:
        with self._lock:
            self.lap(role)
            self._running.remove(role)


class TimedEngine:
    def __init__(self, engine: Engine, role: str, clock: Clock) -> None:
        self._engine, self._role, self._clock = engine, role, clock

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        self._clock.started(self._role)
        outputs = self._engine.run(feed)
        self._clock.ended(self._role)
        return outputs


def timed(predictor: Any, clock: Clock, role: str = "model") -> Any:
    """A pipeline's models go by the names of its fields."""
    if isinstance(predictor, ModelPredictor):
        return replace(predictor, engine=TimedEngine(predictor.engine, role, clock))
    parts = {field.name: getattr(predictor, field.name) for field in fields(predictor)}
    models = {name: timed(part, clock, name) for name, part in parts.items() if isinstance(part, ModelPredictor)}
    return replace(predictor, **models)


def measured(job: dict[str, Any], folder: Path, profile: str, threads: int) -> dict[str, Any]:
    """One photo after another, as from a camera. The first is also read once beforehand."""
    if threads:
        cv2.setNumThreads(threads)
    start, bundle = time.perf_counter(), Bundle(folder / "bundle", job["provider"], job["options"], threads)
    model = bundle.reader(profile, job["name"])
    load_ms, clock, times = 1000 * (time.perf_counter() - start), Clock(), []
    if model.takes_text:
        raise ValueError("the model takes text, and no photo")
    predictor = timed(model.predictor, clock)
    for index, (file, page, name) in enumerate([job["photos"][0], *job["photos"]]):
        if index == 1:
            clock.reset()
        start = time.perf_counter()
        try:
            pixels = model.pixels(PhotoFile(folder / file, page))
            clock.lap(FILE)
            model.answer(pixels, predictor)
        except PhotoError as error:
            raise ValueError(f"{name}: {error}") from error
        clock.lap(ANSWER)
        times.append(1000 * (time.perf_counter() - start))
    count = len(job["photos"])
    stages = [
        {"name": name, "ms": 1000 * clock.seconds[name] / count, "runs": clock.runs[name] / count}
        for name in sorted(clock.seconds, key=lambda name: name == ANSWER)
    ]
    about = {"task": model.task, "system": system(), "peak_bytes": peak_memory(), "notes": bundle.notes}
    return {"load_ms": load_ms, "times": times[1:], "stages": stages, **about}


def main(path: str, profile: str, threads: str) -> None:
    job, folder = json.loads(Path(path).read_bytes()), Path(path).with_name("work")
    if hasattr(signal, "alarm"):
        signal.alarm(int(job["timeout"]) + 2)  # a board stops by itself if the link to it is lost
    if not folder.exists():
        with zipfile.ZipFile(folder.with_suffix(".zip")) as work:
            work.extractall(folder)
    answer: dict[str, Any]
    try:
        answer = {"value": measured(job, folder, profile, int(threads))}
    except CannotLoad as error:
        answer = {"skipped": str(error)}
    except Exception as error:  # onnxruntime's errors share no base class
        answer = {"failure": str(error)}
    print("\n" + MARK + json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
