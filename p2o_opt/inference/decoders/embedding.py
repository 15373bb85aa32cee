"""The outputs as they are, for a model whose task is none of the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np

    from .common import Answer, Parameters
    from .geometry import Geometry

_SHOWN = 6  # values of each output


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    if "unknown_decoder" in parameters:
        raise ValueError(f"the model's YAML names the decoder {parameters['unknown_decoder']}, which is not known")
    return {"values": [output.reshape(-1).tolist() for output in outputs]}


def describe(answer: Answer) -> str:
    lines = []
    for values in answer["values"]:
        more = " ..." if len(values) > _SHOWN else ""
        lines.append(f"{len(values)} values: {' '.join(f'{value:.4g}' for value in values[:_SHOWN])}{more}")
    return "\n".join(lines)
