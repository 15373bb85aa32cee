"""Tiny models from text, and what the legalizer makes of them."""

import numpy as np
import onnx
import onnx_ir as ir

from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.model import census
from p2o_opt.profiles.target import Target
from p2o_opt.targets.legalize import legalize_exactly, violations
from tests.support import session


def write(folder, text, opset=17, **weights):
    """A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> main {text}')
    random = np.random.default_rng(0)
    for name, given in weights.items():
        array = random.standard_normal(given).astype("float32") if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "source.onnx")
    return folder / "source.onnx"


def random_feed(runner):
    random = np.random.default_rng(1)
    noise = {port: 3 * random.standard_normal(port.shape) for port in runner.get_inputs()}
    return {p.name: np.asarray(x > 0 if p.type == "tensor(bool)" else x.astype("float32")) for p, x in noise.items()}


def legalized(path, atol=1e-5, **limits):
    """The operators after legalizing, and what is still refused. The results are held to those of the file."""
    model, target = load_onnx(path), Target(**limits)
    legalize_exactly(model, target)
    before, after = session(path), session(model)
    feed = random_feed(before)
    for got, want in zip(after.run(None, feed), before.run(None, feed), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol)
    return census(model), violations(model, target)


def metadata(path):
    return ir.load(path).metadata_props
