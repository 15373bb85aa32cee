"""The sample that a bundle's runner checks, and how closely another machine can be held to it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.deploy.runner import FLOOR, relative_error
from p2o_opt.runtime.session import Session

_FLOAT_LEAST, _ROUNDED_LEAST = 1e-3, 0.02  # tolerances for float32, and for fp16 or integer arithmetic
_MARGIN = 3  # over the largest movement seen here
_MEANINGLESS = 0.5


def write_golden(model: Path, feed: Feed, path: Path, rounded: bool) -> tuple[list[float | None], list[str]]:
    """Save the feed with its outputs. Returns each output's tolerance, and warnings."""
    session = Session(model, threads=1)
    outputs = {name: np.asarray(value) for name, value in session.run(feed).items()}
    arrays: dict[str, Any] = {f"in:{name}": value for name, value in feed.items()}
    arrays |= {f"out:{index}": value for index, value in enumerate(outputs.values())}
    np.savez_compressed(path, allow_pickle=False, **arrays)

    moved = dict.fromkeys(outputs, 0.0)
    for other in _as_elsewhere(model, session, feed, rounded):
        moved = {name: max(moved[name], relative_error(np.asarray(other[name]), outputs[name])) for name in moved}
    tolerances: list[float | None] = []
    warnings = []
    for name, want in outputs.items():
        limit = max(_MARGIN * moved[name], _ROUNDED_LEAST if rounded else _FLOAT_LEAST)
        tolerances.append(float(f"{limit:.2g}") if limit < _MEANINGLESS else None)
        if tolerances[-1] is None:
            warnings.append(
                f"The output {name!r} moves with the least noise on the golden sample, so the runner checks only its "
                "type and rank. Give --data with a clear, real sample."
            )
        elif want.dtype.kind == "f" and np.abs(want).max(initial=0) < FLOOR:
            warnings.append(f"The golden output {name!r} is near zero, so it proves little. Give --data.")
    return tolerances, warnings


def _as_elsewhere(model: Path, session: Session, feed: Feed, rounded: bool) -> Iterator[dict[str, np.ndarray]]:
    """Outputs as another machine might compute them: with other kernels, and with other rounding."""
    yield Session(model, literal=True, threads=1).run(feed)
    random = np.random.default_rng(0)
    noise = {name: random.standard_normal(x.shape) for name, x in feed.items() if x.dtype.kind == "f"}
    size = 1e-4 if rounded else 1e-6
    for step in (size, -size):
        yield session.run(feed | {k: np.asarray(feed[k] * (1 + step * n), feed[k].dtype) for k, n in noise.items()})
