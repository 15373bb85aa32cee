import numpy as np
import pytest

from p2o_opt.graph.load import load_onnx
from p2o_opt.profiles.target import Target
from p2o_opt.targets.legalize import legalize_exactly, violations
from tests.support import session
from tests.targets.models import legalized, write

WEIGHTS = {"rows": [6, 8], "back": [1, -1], "w": (8, 8), "row": (8,), "zero": [0], "two": [2], "one": np.int64(1)}
WEIGHTS |= {"heads": [0, 0, 2, 2, 2], "twice": [2, 1]}


@pytest.mark.parametrize(
    "body",
    [
        "b = Softmax<axis=0>(a)",
        "b = Concat<axis=0>(a, a)",
        "b = MatMul(a, w)",
        "b = LayerNormalization(a, row, row)",
        "b = Gather(a, one)",
        "b = Slice(a, zero, two)",
        "b = Transpose(a)",
        "b = Tile(a, twice)",
        "m = ReduceMean<axes=[0], keepdims=0>(a) b = Sub(x, m)",
        "c, d = Split(a) b = Mul(c, d)",
    ],
)
def test_a_tensor_without_a_batch_gets_one(tmp_path, body):
    text = f"(float[1,6,8] x) => (float[1,?] y) {{ a = Reshape(x, rows) {body} y = Reshape(b, back) }}"
    assert not legalized(write(tmp_path, text, **WEIGHTS), batch_first=True)[1]


def test_a_model_that_keeps_its_batch_is_left_alone(tmp_path):
    path = write(tmp_path, "(float[1,6,8] x) => (float[1,6,8] y) { a = MatMul(x, w) y = Softmax(a) }", **WEIGHTS)
    assert legalized(path, batch_first=True) == ({"MatMul": 1, "Softmax": 1}, [])


def test_a_batch_of_two_is_refused(tmp_path):
    path = write(tmp_path, "(float[2,8] x) => (float[2,8] y) { y = Relu(x) }")
    assert "does not start with a batch of one" in legalized(path, batch_first=True)[1][0]


def test_attention_keeps_an_open_batch_in_front(tmp_path):
    text = """(float[N,T,8] x) => (float[N,2,T,2] y) {
        a = Reshape(x, heads) b = Transpose<perm=[2,0,3,1,4]>(a) y = Gather(b, one) }"""
    path, target = write(tmp_path, text, **WEIGHTS), Target(batch_first=True)
    model = load_onnx(path)
    assert violations(model, target)
    legalize_exactly(model, target)
    assert not violations(model, target)
    feed = {"x": np.arange(48, dtype=np.float32).reshape(2, 3, 8)}
    np.testing.assert_array_equal(session(model).run(None, feed)[0], session(path).run(None, feed)[0])


@pytest.mark.parametrize(("first", "keeps_batch"), [(1, True), (2, False)])
def test_an_open_batch_is_followed_through_a_resize(tmp_path, first, keeps_batch):
    text = '(float[N,2,H,W] x) => (float[?,2,?,?] y) { y = Resize(x, "", scales) }'
    model = load_onnx(write(tmp_path, text, scales=np.float32([first, 1, 2, 2])))
    assert (not violations(model, Target(batch_first=True))) == keeps_batch
