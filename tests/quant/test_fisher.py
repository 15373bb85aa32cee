"""The gradients that weigh each value, against finite differences in onnxruntime."""

import numpy as np
import pytest

from p2o_opt.graph.model import named_values
from p2o_opt.quant.int8.algorithms.fisher import gradients, needed_tensors
from p2o_opt.runtime.session import Session
from tests.graphs import build, feed_for

GRAPHS = {
    "strided": lambda g, x: g.Tanh(g.conv(x, 6, 3, strides=[2, 2])),
    "depthwise": lambda g, x: g.Sigmoid(g.conv(x, 8, 3, groups=8)),
    "grouped": lambda g, x: g.Tanh(g.conv(x, 4, 3, groups=2)),
    "transposed": lambda g, x: g.Tanh(g.deconv(x)),
    "gate": lambda g, x: g.Mul(x, g.Sigmoid(g.conv(g.GlobalAveragePool(x)))),
    "joined": lambda g, x: g.Concat(g.Slice(x, [2], [5], [1]), g.Sub(g.conv(x), x), axis=1),
    "upsampled": lambda g, x: g.upsample(g.Tanh(x)),
    "attention": lambda g, x: g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))), g.Tanh(x)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_gradient_tells_how_the_result_moves(name):
    model = build(lambda g, x: g.conv(GRAPHS[name](g, x)))
    x = feed_for(model, 0, {"N": 1, "H": 5, "W": 7})["x"] / 4
    names = [each for each in needed_tensors(model.graph) if each != "x" and each in named_values(model)]
    session = Session(model, taps=names)
    found = dict(gradients(model.graph, session.run({"x": x}) | {"x": x}, 0))
    step = 0.01 * np.sign(found["x"])
    moved = session.run({"x": x + step})["y0"] - session.run({"x": x - step})["y0"]
    assert np.vdot(found["x"], step) == pytest.approx(np.vdot(found["y0"], moved) / 2, rel=0.02)
