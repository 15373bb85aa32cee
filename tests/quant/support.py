"""A quantizer on a small graph, with no export around it."""

import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8 import quantizer
from p2o_opt.quant.int8.schemes import SCHEMES
from p2o_opt.quant.qat import rounds_activations
from tests.graphs import build, feed_for
from tests.support import session

SIZES = {"N": 2, "H": 12, "W": 16, "T": 40}


def quantizer_for(function, shape=("N", 8, "H", "W"), opset=17, seed=0, **settings):
    model = build(function, shape, opset=opset, seed=seed)
    samples = [Sample(index, feed_for(model, index, SIZES).copy) for index in range(8)]
    settings = QuantConfig(**{"weight_bits": 7} | settings)
    scheme = SCHEMES[settings.coverage](settings, lambda node: False, rounds_activations(model))
    return model, quantizer.quantizer_for(model, scheme, samples, {}, lambda *_: None)


def relative_errors(source, model, literal=False, part=...):
    """Of each output, on an input that calibration has not seen."""
    feed = feed_for(source, 99, SIZES)
    pairs = zip(session(model, literal=literal).run(None, feed), session(source).run(None, feed), strict=True)
    return [np.linalg.norm((got - want)[part]) / np.linalg.norm(want[part]) for got, want in pairs]
