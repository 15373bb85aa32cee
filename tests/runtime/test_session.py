import weakref

import numpy as np
import onnx_ir as ir

from p2o_opt.runtime.session import Session
from tests.boards import text_model


def test_a_tapped_input_outlives_its_feed(tmp_path):
    model = ir.load(text_model(tmp_path / "m.onnx", "(float[3] x) => (float[3] y) { y = Neg(x) }"))
    feed = {"x": np.float32([1, 2, 3])}
    memory, tensors = weakref.ref(feed["x"]), Session(model, taps=["x", "y"]).run(feed)
    del feed
    assert memory() is not None
    assert {name: array.tolist() for name, array in tensors.items()} == {"x": [1, 2, 3], "y": [-1, -2, -3]}
