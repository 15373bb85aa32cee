"""fp16, dynamic int8 and weight-only int8."""

import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.nested import branch, loop, parameter
from tests.graphs import Net, assert_same_results, build, saved
from tests.support import CASES, DIGITS, as_run, assert_matches_paddle, session


def exported(model, folder, precision):
    return p2o_opt.export(saved(model, folder / "in.onnx"), folder / "out.onnx", precision=precision)


def weight_types(path):
    return sorted(
        onnx.TensorProto.DataType.Name(w.data_type) for w in onnx.load(path).graph.initializer if len(w.dims) > 1
    )


def assert_close(model, path, tolerance):
    assert_same_results(model, load_onnx(path), tolerance)


@pytest.mark.parametrize(("precision", "size", "tolerance"), [("fp16", 0.55, 0.003), ("int8-weights", 0.3, 0.02)])
def test_smaller_and_close(precision, size, tolerance, tmp_path):
    model = build(lambda g, x: g.conv(g.HardSwish(g.conv(x, 64, 3)), 64, 3))
    report = exported(model, tmp_path, precision)
    assert report.after.bytes < size * report.before.bytes
    assert_close(model, tmp_path / "out.onnx", tolerance)


def test_dynamic_int8_runs_products_and_embeddings_in_integers(tmp_path):
    def encoder(g, x):
        ids = g.cast(g.Abs(x), "int64")
        return g.linear(g.Relu(g.linear(g.Gather(g.weight(600, 64), ids), 128)), 64)

    model = build(encoder, ("N", "T"))
    report = exported(model, tmp_path, "int8-dynamic")
    assert report.after.bytes < 0.33 * report.before.bytes
    assert as_run(tmp_path / "out.onnx").count("DynamicQuantizeMatMul") == 2
    assert_close(model, tmp_path / "out.onnx", 0.03)


@pytest.mark.parametrize(("width", "types"), [(4, ["FLOAT", "INT8"]), (1, ["FLOAT"])])
def test_a_large_vocabulary_is_packed_once(width, types, tmp_path):
    model = build(lambda g, x: g.Gather(g.weight(40_000, width), g.cast(g.Abs(x), "int64")), ("N", "T"))
    exported(model, tmp_path, "int8-weights")
    assert weight_types(tmp_path / "out.onnx") == types
    assert_close(model, tmp_path / "out.onnx", 0.01)


def test_what_would_overflow_stays_float32(tmp_path):
    model = build(lambda g, x: g.conv(g.Tanh(g.Conv(g.Relu(g.conv(x)), g.weight(8, 8, 1, 1, spread=12000)))))
    report = exported(model, tmp_path, "fp16")
    assert weight_types(tmp_path / "out.onnx") == ["FLOAT", "FLOAT16", "FLOAT16"]
    assert any("overflow" in line for line in report.warnings)


@pytest.mark.parametrize(("turns", "inner"), [(2, "FLOAT16"), (12, "FLOAT")])
def test_ranges_are_measured_inside_subgraphs(turns, inner, tmp_path):
    def growing(g, x):
        body, then, otherwise, start = Net(), Net(), Net(), g.const(0.0)
        count, carried = parameter(start.type, ()), parameter(x.type, [None, 8])
        louder = then.MatMul(carried, np.eye(8, dtype="float32")[::-1] * 4)
        (chosen,) = branch(body, body.Less(count, 99), (then, [louder]), (otherwise, [otherwise.Neg(carried)]))
        more = body.Add(count, 1)
        return loop(g, g.const(True), [start, x], [count, carried], (body, [body.Less(more, turns), more, chosen]))[1]

    model = build(growing, ("N", 8))
    exported(model, tmp_path, "fp16")
    assert weight_types(tmp_path / "out.onnx") == [inner]
    assert_close(model, tmp_path / "out.onnx", 0.003)


def test_fp16_of_a_paddle_branch(tmp_path):
    case = CASES / "ops/pir_if_weights_two_outputs"
    report = p2o_opt.export(case, tmp_path / "out.onnx", precision="fp16")
    assert "FLOAT16" in weight_types(tmp_path / "out.onnx")
    assert {port.dtype for port in report.outputs} == {"float32"}
    assert_matches_paddle(session(tmp_path / "out.onnx"), case, atol=0.02)


def test_int8_without_samples_offers_the_other_kinds(tmp_path):
    with pytest.raises(p2o_opt.Error, match="int8-dynamic or int8-weights"):
        p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", precision="int8")
