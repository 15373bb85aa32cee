"""A quantizer on a small graph, with no export around it."""

import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.static import StaticQuantizer
from tests.graphs import build, feed_for
from tests.support import session

SIZES = {"N": 2, "H": 12, "W": 16, "T": 40}


def quantizer_for(function, shape=("N", 8, "H", "W"), opset=17, seed=0, **settings):
    model = build(function, shape, opset=opset, seed=seed)
    samples = [Sample(index, feed_for(model, index, SIZES).copy) for index in range(8)]
    settings = Quantize(**{"weight_bits": 7} | settings)
    return model, StaticQuantizer(model, settings, samples, {}, lambda node: False, lambda *_: None)


def relative_errors(source, model, literal=False, part=...):
    """Of each output, on an input that calibration has not seen."""
    feed = feed_for(source, 99, SIZES)
    pairs = zip(session(model, literal=literal).run(None, feed), session(source).run(None, feed), strict=True)
    return [np.linalg.norm((got - want)[part]) / np.linalg.norm(want[part]) for got, want in pairs]
