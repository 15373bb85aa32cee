"""`characters` gives the softmax of the kept classes' logits, from fewer weights."""

import numpy as np
import onnx
import pytest

import p2o_opt
from tests.boards import text_model
from tests.support import session

RANDOM = np.random.default_rng(0)
W, B = RANDOM.normal(size=(4, 7)).astype("f"), RANDOM.normal(size=7).astype("f")  # the blank, a to e, and the space
FRAMES = "s = Squeeze(x, two)  f = Transpose<perm=[0,2,1]>(s)"
HEADS = {
    "matmul": f"{FRAMES}  m = MatMul(f, w)  l = Add(m, b)",
    "gemm": f"{FRAMES}  r = Reshape(f, rows)  m = Gemm<transB=1>(r, t, b)  l = Reshape(m, back)",
    "conv": "c = Conv(x, k, b)  s = Squeeze(c, two)  l = Transpose<perm=[0,2,1]>(s)",
    "unknown": f"{FRAMES}  m = MatMul(f, w)  a = Add(m, b)  n = Neg(a)  l = Neg(n)",
}


def recognizer(folder, head, ending="y = Softmax(l)"):
    (folder / "keys.txt").write_text("a\nb\nc\né\ne\n", encoding="utf-8")
    weights = {"w": W, "t": W.T.copy(), "k": W.T.reshape(7, 4, 1, 1).copy(), "b": B}
    shapes = {"two": np.int64([2]), "rows": np.int64([-1, 4]), "back": np.int64([-1, 9, 7])}
    text = f"(float[n,4,1,9] x) => (float[n,9,7] y) {{ {HEADS[head]}  {ending} }}"
    return text_model(folder / "m.onnx", text, **weights, **shapes)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("wanted", "kept", "entries"), [("ca", [0, 1, 3], "a\nc"), ("e\u0301 ", [0, 4, 6], "é")])
def test_the_scores_are_those_of_the_kept_classes(head, wanted, kept, entries, tmp_path):
    output = tmp_path / "few.onnx"
    p2o_opt.export(
        recognizer(tmp_path, head), output, profile="none", dictionary=tmp_path / "keys.txt", characters=wanted
    )
    x = RANDOM.normal(size=(2, 4, 1, 9)).astype("f")
    powers = np.exp(x[:, :, 0].swapaxes(1, 2) @ W + B)[..., kept]
    np.testing.assert_allclose(
        session(output).run(["y"], {"x": x})[0], powers / powers.sum(2, keepdims=True), atol=1e-5
    )
    model = onnx.load(output)
    assert {each.key: each.value for each in model.metadata_props}["character"] == entries
    assert any(7 in tensor.dims for tensor in model.graph.initializer) == (head == "unknown")


@pytest.mark.parametrize(
    ("ending", "wanted", "message"),
    [
        ("y = Softmax(l)", "az", "lacks 'z'"),
        ("y = Softmax(l)", "", "keeps no character"),
        ("p = Softmax(l)  y = Abs(p)", "a", "cannot follow the classes"),
    ],
)
def test_what_cannot_be_cut_is_refused(ending, wanted, message, tmp_path):
    model = recognizer(tmp_path, "matmul", ending)
    with pytest.raises(p2o_opt.Error, match=message):
        p2o_opt.export(model, tmp_path / "few.onnx", dictionary=tmp_path / "keys.txt", characters=wanted)
