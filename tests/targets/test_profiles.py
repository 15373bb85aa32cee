"""The built-in targets, end to end. The vendors' own toolchains run from benchmarks/targets."""

import re
import shlex

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.errors import Unsupported
from p2o_opt.profiles import load_profile
from p2o_opt.targets.pitfalls import PITFALLS
from tests.support import CASES, DIGITS, assert_close, cases, rules_of, session
from tests.targets.models import legalized, write

TARGETS = ["npu", "rknn", "bolt", "mslite"]


def fixed(case):
    sample = np.load(case / "sample0.npz")
    feed = {key[3:]: sample[key] for key in sample if key.startswith("in:")}
    return sample, feed, {name: array.shape for name, array in feed.items()}


@pytest.mark.parametrize("profile", [*TARGETS, "mnn", "ncnn", "opencv", "tensorrt"])
def test_a_profile_names_what_onnx_has(profile):
    target = load_profile(profile).target
    assert {*target.types, *target.ranks} - {"*"} <= set(target.operators)
    assert set(target.pitfalls) <= set(PITFALLS)
    assert all(map(onnx.defs.has, target.operators))
    for key in [*target.attributes, *target.constant_inputs]:
        op_type, name = key.split(".")
        schema = onnx.defs.get_schema(op_type)
        assert name in [*schema.attributes, *(formal.name for formal in schema.inputs)]


@pytest.mark.parametrize("profile", TARGETS)
def test_cases_match_paddle_or_are_refused(profile, tmp_path):
    chosen, taken = cases("ops")[TARGETS.index(profile) :: 10], 0
    for case in chosen:
        sample, feed, shapes = fixed(case)
        try:
            report = p2o_opt.export(case, tmp_path / "out.onnx", profile=profile, input_shapes=shapes, strict=True)
        except Unsupported:
            continue
        taken += 1
        assert set(report.after.operators) <= set(load_profile(profile).target.operators)
        for index, got in enumerate(session(tmp_path / "out.onnx").run(None, feed)):
            assert_close(got, sample[f"out:{index}"], rules_of(case))
    assert taken > len(chosen) / 3


@pytest.mark.parametrize("profile", ["bolt", "mslite"])
def test_no_hard_sigmoid_reaches_a_toolchain_that_ignores_its_alpha(profile, tmp_path):
    case = CASES / "ops/pir_hardswish_hardsigmoid"
    report = p2o_opt.export(case, tmp_path / "out.onnx", profile=profile, input_shapes=fixed(case)[2])
    assert set(report.after.operators) <= {"Mul", "Add", "Clip"}


def test_the_example_shape_works(tmp_path):
    command = ["export", str(DIGITS / "model"), "-o", str(tmp_path / "out.onnx"), "--profile", "npu"]
    refusal = CliRunner().invoke(main, command)
    assert refusal.exit_code == 1
    example = shlex.split(re.search(r"--input-shape .*", refusal.stderr)[0])
    assert CliRunner().invoke(main, command + example).exit_code == 0


def test_a_refusal_of_open_sizes_gives_some_that_work(tmp_path):
    text = "(float[N,8,4] x) => (float[?,8,4] y) { a = Reshape(x, rows) b = Softmax(a) y = Reshape(b, back) }"
    path = write(tmp_path, text, rows=[-1, 2], back=[-1, 8, 4])
    command = ["export", str(path), "-o", str(tmp_path / "out.onnx"), "--profile", "ncnn"]
    example = shlex.split(re.search(r"--input-shape .*", CliRunner().invoke(main, command).stderr)[0])
    assert example == ["--input-shape", "x=1,8,4"] and CliRunner().invoke(main, command + example).exit_code == 0


def test_a_refusal_leads_with_its_advice_and_writes_nothing(tmp_path):
    path = write(tmp_path, "(float[4] x) => (int64[1,?] y, float[4] z) { y = NonZero(x) z = Acosh(x) }")
    with pytest.raises(Unsupported, match=r"--outputs.*\n  NonZero -> 'y' .*\n  Acosh -> 'z' "):
        p2o_opt.export(path, tmp_path / "out.onnx", profile="rknn")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("limits", "line"),
    [
        ({"max_opset": 12}, "The opset is 17, over the limit of 12"),
        ({"idle_inputs": False}, "The input 'idle' is not used"),
        ({"types": {"*": ("float32",)}}, "NonZero -> 'y' works on int64, where the target takes float32"),
        ({"ranks": {"Pow": (2, 4)}}, "Pow -> 'a' works on rank 1, where the target takes 2 or 4"),
        ({"constant_inputs": ("Pow.Y",)}, "Pow -> 'a' computes its input Y at run time"),
        ({"static_shapes": True}, "NonZero -> 'y' has a result whose shape is known only at run time"),
    ],
)
def test_each_limit_is_checked(tmp_path, limits, line):
    path = write(tmp_path, "(float[4] x, float[1] idle) => (int64[1,?] y) { a = Pow(x, x) y = NonZero(a) }")
    assert legalized(path, **limits)[1] == [line]


def test_tensorrt_takes_bytes_only_at_the_ports(tmp_path):
    ports = write(tmp_path, "(uint8[4] x) => (uint8[4] y) { a = Cast<to=1>(x) b = Sqrt(a) y = Cast<to=2>(b) }")
    assert p2o_opt.inspect(ports, profile="tensorrt").target.runs
    inner = write(tmp_path, "(float[4] x) => (float[4] y) { a = Cast<to=2>(x) y = Cast<to=1>(a) }")
    with pytest.raises(Unsupported, match="uint8 tensor that is no input or output"):
        p2o_opt.export(inner, tmp_path / "out.onnx", profile="tensorrt")


def test_only_tensorrt_takes_a_plugin(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17, "vendor": 1]> g (float[4] x) => (float[4] y) { y = vendor.Warp(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "in.onnx")
    report = p2o_opt.export(tmp_path / "in.onnx", tmp_path / "out.onnx", profile="tensorrt")
    assert [node.op_type for node in ir.load(tmp_path / "out.onnx").graph] == ["Warp"]
    assert any("NOT VERIFIED" in line for line in report.warnings)
    with pytest.raises(Unsupported, match="Warp"):
        p2o_opt.export(tmp_path / "in.onnx", tmp_path / "out.onnx", profile="mnn")


@pytest.mark.parametrize(("profile", "activations"), [("openvino", "UINT8"), ("tensorrt", "INT8")])
def test_int8_for_a_compiler_rounds_what_layers_read(tmp_path, profile, activations):
    """One channel is 100 times as loud as the others, which would leave them about two steps."""
    random, loudness = np.random.default_rng(0), np.float32([100] + [1] * 63)
    text = "(float[1,8,64] x) => (float[1,8,32] y) { a = MatMul(x, w) b = Add(a, bias) y = Relu(b) }"
    path = write(tmp_path, text, w=random.standard_normal((64, 32), "float32") / loudness[:, None], bias=(32,))
    samples = random.standard_normal((41, 8, 64), "float32") * loudness
    np.save(tmp_path / "calib.npy", samples[1:])
    p2o_opt.export(path, tmp_path / "out.onnx", profile=profile, calib=tmp_path / "calib.npy", precision="int8")
    graph = ir.load(tmp_path / "out.onnx").graph
    [product] = [node for node in graph if node.op_type == "MatMul"]
    assert [value.producer().inputs[2].dtype.name for value in product.inputs] == [activations, "INT8"]
    assert [node.op_type for node in graph].count("QuantizeLinear") == 1
    got, want = (session(file).run(None, {"x": samples[:1]})[0] for file in (tmp_path / "out.onnx", path))
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


def test_npu_int8_has_16_bit_pairs_around_every_operator(tmp_path):
    text = """(float[1,4,6,6] x) => (float[1,8,16] y) {
        a = Conv(x, w, b) c = HardSwish(a) d = Reshape(c, shape) e = LayerNormalization(d, scale, shift)
        f = Gelu(e) g = MatMul(f, matrix) y = Softmax(g)
    }"""
    weights = {"w": (8, 4, 3, 3), "b": (8,), "shape": [1, 8, 16], "scale": (16,), "shift": (16,), "matrix": (16, 16)}
    path, random = write(tmp_path, text, 21, **weights), np.random.default_rng(0)
    np.save(tmp_path / "calib.npy", random.uniform(-1, 1, (40, 4, 6, 6)).astype("float32"))
    p2o_opt.export(path, tmp_path / "out.onnx", profile="npu", calib=tmp_path / "calib.npy", precision="int8")
    nodes = {node.op_type: node for node in ir.load(tmp_path / "out.onnx").graph if "uantize" not in node.op_type}
    assert set(nodes) == {"Conv", "HardSwish", "Reshape", "LayerNormalization", "Gelu", "MatMul", "Softmax"}
    stored = {
        name: [v.producer().inputs[0].dtype.name for v in node.inputs if v.dtype == ir.DataType.FLOAT]
        for name, node in nodes.items()
    }
    assert stored["Conv"] == ["UINT16", "INT8", "INT32"] and stored["LayerNormalization"] == [
        "UINT16",
        "UINT8",
        "INT32",
    ]
    assert all([user.op_type for user in node.outputs[0].consumers()] == ["QuantizeLinear"] for node in nodes.values())
    feed = {"x": random.uniform(-1, 1, (1, 4, 6, 6)).astype("float32")}
    got, want = (session(file).run(None, feed)[0] for file in (tmp_path / "out.onnx", path))
    np.testing.assert_allclose(got, want, atol=0.05)
