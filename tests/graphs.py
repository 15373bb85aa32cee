"""Small ONNX graphs with seeded weights, shaped as the converter writes them."""

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.model import all_nodes, new_model, save
from tests.support import session

IMAGE = ("N", 8, "H", "W")


class Net(Builder):
    def __init__(self, opset=17, seed=0):
        super().__init__(opset)
        self.random = np.random.default_rng(seed)

    def weight(self, *shape, spread=1.0):
        return self.const(self.random.normal(0, spread, shape), "float32")

    def conv(self, x, outputs=8, kernel=1, groups=1, padded=True, **settings):
        fan_in = self.size(x, 1) // groups
        weight = self.weight(outputs, fan_in, kernel, kernel, spread=(fan_in * kernel**2) ** -0.5)
        return self.Conv(x, weight, group=groups, pads=[kernel // 2 * padded] * 4, **settings)

    def deconv(self, x, outputs=8, kernel=2, groups=1):
        weight = self.weight(self.size(x, 1), outputs // groups, kernel, kernel, spread=0.3)
        return self.ConvTranspose(x, weight, strides=[2, 2], group=groups)

    def bias(self, x):
        return self.Add(x, self.weight(1, self.size(x, 1), 1, 1, spread=0.3))

    def norm(self, x):
        size = self.size(x, 1)
        variance = self.random.uniform(0.5, 2, size).astype("float32")
        return self.BatchNormalization(x, self.weight(size), self.weight(size), self.weight(size), variance)

    def linear(self, x, outputs):
        inputs = self.size(x, -1)
        return self.Add(self.MatMul(x, self.weight(inputs, outputs, spread=inputs**-0.5)), self.weight(outputs))

    def upsample(self, x, factor=2, mode="nearest"):
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "mode": mode}
        return self.Resize(x, self.const([], "float32"), self.const([1, 1, factor, factor], "float32"), **settings)

    def gate(self, x):
        hidden = self.Relu(self.bias(self.conv(self.GlobalAveragePool(x), 8)))
        return self.HardSigmoid(self.bias(self.conv(hidden, self.size(x, 1))), alpha=1 / 6)

    def literal(self, op_type, *inputs, **settings):
        """A node even where the result is known."""
        return self.emit(op_type, *inputs, outputs=1, **settings)[0]


def build(function, shape=IMAGE, opset=17, dtype="float32", seed=0):
    g, x = Net(opset, seed), ir.Value(name="x", type=ir.TensorType(data_type(dtype)), shape=ir.Shape(shape))
    results = function(g, x)
    outputs = list(results) if isinstance(results, list | tuple) else [results]
    for index, value in enumerate(outputs):
        value.name = f"y{index}"
    for index, node in enumerate(g.nodes):
        node.outputs[0].name = node.outputs[0].name or f"t{index}"
    return new_model(ir.Graph([x], outputs, nodes=g.nodes, name="test"), opset)


def saved(model, path):
    return save(model, path)[-1]


def operators(model):
    return " ".join(node.op_type for node in all_nodes(model))


def feed_for(model, seed=0, sizes=None):
    sizes = sizes or {"N": 1 + seed % 2, "H": 4 + 2 * (seed % 2), "W": 8 - 2 * (seed % 2), "T": 5 + seed % 2}
    (x,) = model.graph.inputs
    shape = [size if isinstance(size, int) else sizes[size.value] for size in x.shape]
    return {"x": (2 * np.random.default_rng(seed).standard_normal(shape)).astype(x.dtype.numpy())}


def assert_same_results(before, after, tolerance=2e-5):
    """On two sizes of input. onnxruntime, running the graph as it was before, is the reference."""
    assert [value.name for value in after.graph.outputs] == [value.name for value in before.graph.outputs]
    sessions = session(before), session(after)
    for seed in range(2):
        for want, got in zip(*(each.run(None, feed_for(before, seed)) for each in sessions), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(np.abs(want).max(initial=0), 1))


STEPS = [
    lambda g, x, _: g.conv(x, int(g.random.choice([6, 8, 32])), int(g.random.choice([1, 3]))),
    lambda g, x, _: g.conv(x, g.size(x, 1), 3, groups=g.size(x, 1)),
    lambda g, x, _: g.norm(x),
    lambda g, x, _: g.bias(x),
    lambda g, x, _: g.Mul(x, float(g.random.choice([1, -0.5, 2]))),
    lambda g, x, _: g.Sub(float(g.random.choice([0, 1])), x),
    lambda g, x, _: g.emit(str(g.random.choice(["Relu", "HardSwish", "Sigmoid", "Tanh", "Identity"])), x),
    lambda g, x, _: g.Clip(x, min=0, max=6),
    lambda g, x, _: g.Add(x, g.Mul(x, g.gate(x))),
    lambda g, x, other: g.Add(x, g.conv(other, g.size(x, 1))),
    lambda g, x, other: g.Concat(x, other, axis=1),
    lambda g, x, _: g.conv(g.upsample(x), kernel=3, strides=[2, 2]),
    lambda g, x, _: g.MaxPool(g.conv(g.upsample(x), kernel=3), kernel_shape=[2, 2], strides=[2, 2]),
    lambda g, x, _: g.AveragePool(g.Relu(g.bias(g.deconv(x))), kernel_shape=[2, 2], strides=[2, 2]),
    lambda g, x, _: g.conv(g.Pad(x, pads=[0, 0, 1, 1, 0, 0, 1, 1]), kernel=3, padded=False),
    lambda g, x, _: g.Transpose(g.linear(g.Transpose(x, perm=[0, 2, 3, 1]), 8), perm=[0, 3, 1, 2]),
    lambda g, x, _: g.Reshape(g.Softmax(g.Reshape(x, [0, 0, -1])), g.shape(x)),
]


def random_graph(g, x):
    values = [x]
    for _ in range(12):
        source = values[-1] if g.random.random() < 0.8 else values[g.random.integers(len(values))]
        values.append(STEPS[g.random.integers(len(STEPS))](g, source, values[g.random.integers(len(values))]))
    return [values[-1], values[g.random.integers(1, len(values) - 1)]]
