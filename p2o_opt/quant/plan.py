"""The quantization plan: all that is decided before a graph is edited. write_fast.py and write_all.py apply it."""

from collections.abc import Mapping
from dataclasses import dataclass

from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.qparams import QParams


@dataclass(frozen=True)
class Plan:
    settings: Quantize
    layers: frozenset[str]  # those that compute in integers, each named as its result is; the others stay float
    qparams: Mapping[str | None, QParams]  # for each float tensor that has a range, by name
    trained: bool  # the weights are whole multiples of their scales already, and keep their integers
