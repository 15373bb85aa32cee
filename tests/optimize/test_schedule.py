"""All the passes together, as profiles run them."""

import numpy as np
import pytest

import p2o_opt
from p2o_opt.errors import VerificationError
from p2o_opt.evaluation.departure import first_departure
from p2o_opt.evaluation.tolerance import FLOAT32
from p2o_opt.graph.model import census, weight_bytes
from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.optimize.schedule import Schedule, optimize, switched
from p2o_opt.profiles import BUILT_IN, load_profile
from p2o_opt.targets.legalize import approximate, legalize_exactly
from tests.graphs import assert_same_results, build, feed_for, operators, random_graph, saved
from tests.support import CASES, DIGITS, assert_matches_paddle, cases, session

CPU = Schedule.of(load_profile("cpu"))


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_results(name, seed):
    profile = load_profile(name)
    shape = (1, 8, 4, 6) if profile.target.static_shapes else ("N", 8, "H", "W")
    before = build(random_graph, shape, profile.opset or 17, seed=seed)
    after, _ = optimize(before, Schedule.of(profile))
    legalize_exactly(after, profile.target)
    approximations = approximate(after, profile.target)
    assert not approximations
    assert_same_results(before, after, 1e-4)


@pytest.mark.parametrize("case", cases("ops", "reports")[::3] + cases("control_flow"), ids=lambda case: case.name)
def test_optimized_cases_match_paddle(case, tmp_path):
    p2o_opt.export(case, tmp_path / "out.onnx", profile="cpu")
    assert_matches_paddle(session(tmp_path / "out.onnx"), case)


def test_folding_does_not_bloat_the_file():
    before = build(lambda g, x: g.Add(x, g.Tile(g.weight(1, 512), [512, 1])), (512, 512))
    assert weight_bytes(optimize(before, CPU)[0]) < 4000


def test_outputs_survive_when_they_become_inputs_or_each_other():
    before = build(lambda g, x: [g.Mul(x, 1), relu := g.Relu(x), g.Identity(relu), g.Relu(x)])
    assert_same_results(before, optimize(before, CPU)[0])


def test_random_operators_are_not_merged():
    before = build(lambda g, x: g.Sub(g.RandomUniformLike(x), g.RandomUniformLike(x)))
    assert census(optimize(before, CPU)[0])["RandomUniformLike"] == 2


def test_fixed_shapes_leave_no_shape_arithmetic(tmp_path):
    case = CASES / "reports/pyramid_pool_dynamic"
    sample = np.load(case / "sample0.npz")
    shapes = {key[3:]: sample[key].shape for key in sample if key.startswith("in:")}
    assert "Shape" in p2o_opt.export(case, tmp_path / "free.onnx").after.operators
    assert "Shape" not in p2o_opt.export(case, tmp_path / "fixed.onnx", input_shapes=shapes).after.operators


def test_passes_can_be_switched():
    before = build(lambda g, x: g.norm(g.conv(x)))
    off = switched(load_profile("cpu"), disable=["fold_after_layer"])
    on = switched(load_profile("none"), enable=["fold_after_layer"])
    assert [operators(optimize(before, Schedule.of(each))[0]) for each in (off, on)] == [
        "Conv BatchNormalization",
        "Conv",
    ]
    with pytest.raises(p2o_opt.Error, match="Did you mean 'merge_convs'"):
        switched(on, enable=["merge_conv"])


def test_a_faulty_pass_is_named_with_the_first_tensor_to_depart(tmp_path, monkeypatch):
    faulty = Pass("merge_casts", "")
    faulty.on("Tanh")(lambda g, node: g.Sigmoid(node.inputs[0]))
    monkeypatch.setattr(PASSES["merge_casts"], "rules", faulty.rules)
    source = saved(build(lambda g, x: g.conv(g.Tanh(g.conv(x)))), tmp_path / "in.onnx")
    with pytest.raises(VerificationError, match=r"first tensor to depart is 't1'.*--disable merge_casts"):
        p2o_opt.export(source, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_a_rule_that_matches_its_own_result_comes_to_an_end():
    endless = Pass("endless", "")
    endless.on("Relu")(lambda g, node: g.Relu(node.inputs[0]))
    model = build(lambda g, x: g.Relu(x))
    assert rewrite(model, [endless])["endless"] < 100
    assert operators(model) == "Relu"


def test_the_cpu_profile_writes_only_standard_operators(tmp_path):
    p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx")
    assert b"com.microsoft" not in (tmp_path / "out.onnx").read_bytes()


def test_a_logarithm_keeps_the_faint_probabilities_of_two_classes():
    before = build(lambda g, x: g.Log(g.Softmax(g.Mul(x, 5), axis=1)), ("N", 2, "H", "W"))
    assert_same_results(before, optimize(before, CPU)[0])


def test_a_tensor_with_other_channels_is_not_compared_by_its_old_name():
    before = build(lambda g, x: g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 10)), 10, 3, groups=10))))
    after, counts = optimize(before, CPU)
    assert counts["align_depthwise"] == 1
    assert first_departure(before, after, feed_for(before), FLOAT32) is None
