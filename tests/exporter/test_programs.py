"""What the exporter does to a program as a whole: mixed precision, fused attributes, LoD inputs and missing weights."""

import shutil

import numpy as np
import pytest

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.locate import locate
from p2o_opt.exporter.program import Block, Op, Program, Var
from p2o_opt.exporter.read import read_program
from p2o_opt.exporter.unfuse import unfuse
from p2o_opt.graph.model import census
from tests.exporter.test_formulas import normal
from tests.support import CASES, session


def program_of(inputs, ops, **weights):
    results = [ops[-1].outputs[0]]
    return Program("pir", Block(inputs, ops, results), [var.name for var in results], [], weights)


def read(case, **options):
    with locate(case) as files:
        return read_program(files, **options)


def test_amp_computes_in_float32_between_float16_ends():
    """The product is 90,000, which float16 cannot hold."""
    x, weight, product, y = (Var(name, "float16", (1, 1)) for name in ("x", "weight", "product", "y"))
    ops = [Op("matmul", [x, weight], [product]), Op("sqrt", [product], [y])]
    model, notes = convert(program_of([x], ops, weight=np.float16([[300]])))
    (got,) = session(model).run(None, {"x": np.float16([[300]])})
    assert (got.dtype, got.item()) == (np.float16, 300)
    assert "float16" in notes.remarks[0]


def test_amp_that_casts_float32_weights_loses_its_casts():
    x, weight, y = (Var(name, "float32", (2, 2)) for name in ("x", "weight", "y"))
    a, b, c = (Var(name, "bfloat16", (2, 2)) for name in "abc")
    ops = [Op("cast", [x], [a], {"dtype": "bfloat16"}), Op("cast", [weight], [b], {"dtype": "bfloat16"})]
    ops += [Op("matmul", [a, b], [c]), Op("cast", [c], [y], {"dtype": "float32"})]
    assert dict(census(convert(program_of([x], ops, weight=normal(2, 2)))[0])) == {"MatMul": 1}


@pytest.mark.parametrize(
    ("attrs", "finish"),
    [
        ({"fuse_activation": "", "fuse_relu": False}, lambda y, _: y),
        ({"fuse_relu": True, "fuse_residual_connection": True}, lambda y, residual: np.maximum(y + residual, 0)),
        ({"fuse_brelu": True, "fuse_brelu_threshold": 0.5}, lambda y, _: y.clip(0, 0.5)),
        ({"fuse_activation": "relu6", "fuse_alpha": 0.7}, lambda y, _: y.clip(0, 0.7)),
    ],
)
def test_the_attributes_in_which_older_passes_left_their_fusions(attrs, finish):
    x, array = Var("x", "float32", (1, 1, 3, 3)), normal(1, 1, 3, 3)
    conv = Op("conv2d", [x, Var("weight"), None, x], [Var("y")], {"strides": [1, 1], "paddings": [0, 0]} | attrs)
    program = program_of([x], [conv], weight=np.full((1, 1, 1, 1), 2, "float32"))
    unfuse(program.main)
    np.testing.assert_allclose(session(convert(program)[0]).run(None, {"x": array})[0], finish(2 * array, array))


def test_an_unknown_fused_activation_is_refused():
    x = Var("x", "float32", (2,))
    program = program_of([x], [Op("fused_elementwise_add", [x, x], [Var("y")], {"fuse_activation": "new"})])
    unfuse(program.main)
    with pytest.raises(Unsupported, match="fuse_activation=new"):
        convert(program)


@pytest.mark.parametrize(("kind", "names"), [("sequence_pool", ["x", "x_lengths"]), ("relu", ["x"])])
def test_a_lod_input_gets_lengths_only_if_they_are_needed(kind, names):
    x = Var("x", "float32", (None, 2), lod_level=1)
    model, notes = convert(program_of([x], [Op(kind, [x], [Var("y")])]))
    assert [value.name for value in model.graph.inputs] == names
    assert ["'x_lengths'" in remark for remark in notes.remarks] == [True] * (len(names) - 1)


def test_a_sequence_operator_without_a_lod_is_refused():
    x = Var("x", "float32", (None, 2))
    with pytest.raises(Unsupported, match="needs the LoD of 'x'"):
        convert(program_of([x], [Op("sequence_pool", [x], [Var("y")])]))


def test_the_lengths_of_an_output_can_be_asked_for():
    x = Var("x", "int64", (None, 1), lod_level=1)
    program = program_of([x], [Op("ctc_align", [x, None], [Var("y")])]).pruned(["y", "y_lengths"])
    feed = {"x": np.int64([[1], [1], [0], [1], [1], [0], [0]]), "x_lengths": np.int64([4, 2, 1])}
    tokens, lengths = session(convert(program)[0]).run(None, feed)
    assert (tokens.ravel().tolist(), lengths.tolist()) == ([1, 1, 1], [2, 1, 0])


def test_lstm_unit():
    x, cell, sums, state = Var("x", "float32", (2, 12)), Var("cell", "float32", (2, 3)), normal(2, 12), normal(2, 3)
    program = program_of([x, cell], [Op("lstm_unit", [x, cell], [Var("c"), Var("h")], {"forget_bias": 1.0})])
    _, got = session(convert(program.pruned(["c", "h"]))[0]).run(None, {"x": sums, "cell": state})
    into, forget, out = (1 / (1 + np.exp(-sums[:, 3 * k : 3 * k + 3] - bias)) for k, bias in enumerate((0, 1, 0)))
    np.testing.assert_allclose(got, out * np.tanh(forget * state + into * np.tanh(sums[:, 9:])), atol=1e-6)


def test_weights_are_made_up_only_on_request(tmp_path):
    shutil.copy(CASES / "reports/fft/model.pdmodel", tmp_path)
    with pytest.raises(InputError, match="has no weights"):
        read(tmp_path)
    program = read(tmp_path, synthetic_weights=True)
    assert not program.has_weights
    assert {name: array.shape for name, array in program.weights.items()} == {
        var.name: var.shape for var in program.parameters
    }
    assert read(CASES / "reports/fft", synthetic_weights=True).has_weights
