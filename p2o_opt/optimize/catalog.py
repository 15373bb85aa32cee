"""Every pass of ours, in the order in which they get their try at a node."""

from p2o_opt.optimize import (
    activations,
    channels,
    cleanup,
    convolutions,
    folding,
    kernels,
    layout,
    linear,
    sequences,
    sharing,
    upsampling,
)
from p2o_opt.optimize.engine import Pass

_MODULES = (
    cleanup,
    activations,
    folding,
    convolutions,
    upsampling,
    channels,
    linear,
    sequences,
    layout,
    sharing,
    kernels,
)
PASSES = {item.name: item for module in _MODULES for item in vars(module).values() if isinstance(item, Pass)}
