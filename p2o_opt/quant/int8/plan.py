"""The quantization plan: all that is decided before a graph is edited. A scheme writes it into the graph."""

from collections.abc import Mapping
from dataclasses import dataclass

from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.placement import Role
from p2o_opt.quant.int8.qparams import QParams


@dataclass(frozen=True)
class Plan:
    settings: QuantConfig
    roles: Mapping[str | None, Role]  # of each node that computes in integers, by its first result's name
    qparams: Mapping[str | None, QParams]  # for each float tensor that has a range, by name
    trained: bool  # the weights are whole multiples of their scales already, and keep their integers
    float_biases: bool

    def __str__(self) -> str:
        """A line for each integer node: its result, its role, and the range that was found for the result."""
        lines = []
        for name, role in self.roles.items():
            own = self.qparams.get(name)
            grid = f"\t{own.dtype}\tscale {own.scale:.4g}\tzero point {own.zero_point}" if own else ""
            lines.append(f"{name}\t{role.name.lower()}{grid}\n")
        return "".join(lines)
