"""The release that is expected of each model was the first to load it. P2O_OPT_OLD_PYTHON checks that."""

import json
import os
import subprocess

import onnx_ir as ir
import pytest

import p2o_opt
from p2o_opt.runtime.releases import INSTALLED, late_passes, newest_opset, oldest_release, require_release
from tests.boards import text_model

NBITS = "com.microsoft.MatMulNBits<K=16, N=1, bits=4, block_size=16>"
CASES = [
    ("float", "Add(x, x)", 11, "1.16"),
    ("float", "Add(x, x)", 19, "1.16"),
    ("float", "Add(x, x)", 21, "1.18"),
    ("float16", "Add(x, x)", 17, "1.16"),
    ("uint8", "Add(x, x)", 17, "1.21"),
    ("float", "Gelu(x)", 20, "1.18"),
    ("float", "LpNormalization(x)", 21, "1.18"),
    ("float", "LpNormalization(x)", 22, "1.25"),
    ("int8", "Where(mask, x, x)", 17, "1.31"),
    ("float", "com.microsoft.QuickGelu(x)", 17, "1.16"),
    ("float", 'com.microsoft.FusedConv<activation="Relu">(x, x)', 17, "1.16"),
    ("float", 'com.microsoft.FusedConv<activation="HardSwish", activation_params=[0.16, 0.5]>(x, x)', 17, "1.30"),
    ("float", f"{NBITS}(x, packed, scale)", 17, "1.17"),
    ("float", f'{NBITS}(x, packed, scale, "", "", scale)', 17, "1.19"),
]


def one_node(path, kind, node, opset=17):
    inputs = f"{kind}[1,1,1,16] x, bool[1] mask, uint8[1,1,8] packed, float[1] scale"
    return text_model(path, f"({inputs}) => ({kind}[n,c,h,w] y) {{ y = {node} }}", opset)


@pytest.mark.parametrize(
    ("kind", "node", "opset", "release"),
    [
        *CASES,
        ("float", "ReduceSum<keepdims=0>(x)", 17, "1.16"),
        ("float", "ReduceSum<keepdims=0>(x) places = NonZero(x)", 17, "1.17"),
        ("float", "com.microsoft.nchwc.GlobalMaxPool(x)", 17, INSTALLED),
        ("float", "com.microsoft.Unheard(x)", 17, "1.16"),  # a plugin's, which the user brings
    ],
)
def test_the_oldest_release(tmp_path, kind, node, opset, release):
    oldest, cause = oldest_release(ir.load(one_node(tmp_path / "m.onnx", kind, node, opset)))
    assert oldest == release and bool(cause) == (release != "1.16")


@pytest.mark.skipif("P2O_OPT_OLD_PYTHON" not in os.environ, reason="P2O_OPT_OLD_PYTHON is not set")
def test_the_oldest_release_is_borne_out_by_an_old_one(tmp_path):
    script = """
import json, sys, onnxruntime as ort
def loads(path):
    try:
        return bool(ort.InferenceSession(path, providers=["CPUExecutionProvider"]))
    except Exception:
        return False
print(json.dumps([int(ort.__version__.split(".")[1]), [loads(path) for path in sys.argv[1:]]]))
"""
    paths = [one_node(tmp_path / f"{index}.onnx", *case[:3]) for index, case in enumerate(CASES)]
    printed = subprocess.check_output([os.environ["P2O_OPT_OLD_PYTHON"], "-c", script, *paths])
    minor, loaded = json.loads(printed.splitlines()[-1])
    assert loaded == [int(case[3].removeprefix("1.")) <= minor for case in CASES]


def test_a_release_refuses_what_came_after_it(tmp_path):
    model = ir.load(one_node(tmp_path / "m.onnx", "float", "LpNormalization(x)", 22))
    for enough in ("1.25", "v1.25.1", " 1.100 "):
        require_release(model, enough)
    with pytest.raises(p2o_opt.Error, match=r"needs 1.25 because of LpNormalization at opset 22.*lower --opset"):
        require_release(model, "1.24.4")


def test_a_release_bounds_the_opset_and_the_passes():
    assert [newest_opset(release) for release in ("1.16.3", "1.17", "1.20")] == [19, 20, 21]
    assert "fused_hard_swish" in late_passes("1.29")
    assert bool(late_passes("1.30")) == bool(late_passes(None)) == (int(INSTALLED.removeprefix("1.")) < 30)


@pytest.mark.parametrize(("text", "words"), [("latest", "Write it as"), ("2", "Write it as"), ("1.2", "before 1.16")])
def test_what_is_no_known_release_is_refused(text, words):
    with pytest.raises(p2o_opt.Error, match=words):
        newest_opset(text)
