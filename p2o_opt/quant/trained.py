"""The former name of qat.py."""

from p2o_opt.quant.qat import rounds_activations, without_rounding

__all__ = ["rounds_activations", "without_rounding"]
