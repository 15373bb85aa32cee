"""A scheme for each value of a profile's `coverage`."""

from p2o_opt.quant.int8.schemes.convolutions import Convolutions
from p2o_opt.quant.int8.schemes.cpu_kernels import CpuKernels
from p2o_opt.quant.int8.schemes.every_operator import EveryOperator
from p2o_opt.quant.int8.schemes.layer_inputs import LayerInputs
from p2o_opt.quant.int8.schemes.scheme import Scheme

SCHEMES: dict[str, type[Scheme]] = {
    "fast": CpuKernels,
    "layers": LayerInputs,
    "all": EveryOperator,
    "convolutions": Convolutions,
}
