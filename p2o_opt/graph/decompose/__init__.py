"""ONNX operators written with other ONNX operators, exactly. This is their one registry.

A decomposition takes a Builder and the operator's inputs and attributes, under ONNX's names and defaults. It raises
Unsupported where it does not apply. An operator may have several:

- one `@decomposes`, which the Builder falls back on where the opset or onnxruntime lacks the operator;
- any number of `@alternative`s, which only the legalizer tries. They may need fixed shapes, and may lead in a circle
  (Max is a Clip, and Clip is a Max), since the legalizer keeps the first that stays within its target.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from onnx_ir import Value

Decomposition = Callable[..., Value]
D = TypeVar("D", bound=Decomposition)


@dataclass(frozen=True)
class _Entry:
    decomposition: Decomposition
    is_fallback: bool


_REGISTRY: dict[str, list[_Entry]] = defaultdict(list)


def decomposes(op_type: str) -> Callable[[D], D]:
    def register(decomposition: D) -> D:
        if fallback(op_type) is not None:
            raise ValueError(f"{op_type} has a decomposition already; register another as an @alternative")
        _REGISTRY[op_type].append(_Entry(decomposition, is_fallback=True))
        return decomposition

    return register


def alternative(op_type: str) -> Callable[[D], D]:
    def register(decomposition: D) -> D:
        if decomposition in decompositions(op_type):
            raise ValueError(f"{op_type} has this decomposition already")
        _REGISTRY[op_type].append(_Entry(decomposition, is_fallback=False))
        return decomposition

    return register


def fallback(op_type: str) -> Decomposition | None:
    return next((entry.decomposition for entry in _REGISTRY[op_type] if entry.is_fallback), None)


def decompositions(op_type: str) -> list[Decomposition]:
    """The alternatives in the order of their definition, then the fallback."""
    return [entry.decomposition for entry in sorted(_REGISTRY[op_type], key=lambda entry: entry.is_fallback)]
