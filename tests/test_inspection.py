import json
import shutil

import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from tests.support import CASES, DIGITS
from tests.targets.models import write

NMS = CASES / "reports/nms_batch"


def shapes_of(model):
    return {port.name: [size or 1 for size in port.shape] for port in p2o_opt.inspect(model).inputs}


@pytest.fixture
def unconvertible(tmp_path):
    """A model with two operators that do not exist."""
    folder = shutil.copytree(CASES / "ops/pir_rsqrt_reciprocal_square", tmp_path / "model")
    text = (folder / "model.json").read_text(encoding="utf-8")
    text = text.replace('"1.rsqrt"', '"1.first_unknown"').replace('"1.square"', '"1.second_unknown"')
    (folder / "model.json").write_text(text, encoding="utf-8")
    return folder


def test_a_paddle_model():
    found = p2o_opt.inspect(CASES / "ops/legacy_sin_cos")
    assert (found.format, found.operators["sin"], found.operators["cos"]) == ("legacy", 1, 1)
    assert (found.unsupported, found.refusal, found.quantized, found.tensors, found.target) == (
        {},
        None,
        False,
        None,
        None,
    )
    assert (len(found.inputs), len(found.outputs)) == (1, 2)


def test_an_onnx_model(tmp_path):
    path = write(tmp_path, "(float[N,2] x) => (float[N,2] y) { a = Relu(x) y = Tanh(a) }")
    found = p2o_opt.inspect(path, tensors=True, input_shapes={"x": (3, 2)})
    assert (found.format, found.operators) == ("onnx", {"Relu": 1, "Tanh": 1})
    assert [(str(t.port), t.operator) for t in found.tensors] == [
        ("a: float32[3,2]", "Relu"),
        ("y: float32[3,2]", "Tanh"),
    ]


def test_a_quantized_model():
    assert p2o_opt.inspect(CASES / "reports/qat_fake_quant").quantized


def test_a_model_that_does_not_convert(unconvertible):
    found = p2o_opt.inspect(unconvertible, profile="npu", tensors=True)
    assert set(found.unsupported) == {"first_unknown", "second_unknown"}
    assert found.inputs and found.outputs and found.tensors and not found.target.runs
    result = CliRunner().invoke(main, ["inspect", str(unconvertible)])
    assert result.exit_code == 0 and "first_unknown" in result.stdout and "Does not convert" in result.stdout


def test_every_listed_tensor_is_a_place_to_cut(tmp_path):
    names = [tensor.port.name for tensor in p2o_opt.inspect(DIGITS / "model", tensors=True).tensors]
    report = p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", profile="none", outputs=names)
    assert len(names) > 5 and [port.name for port in report.outputs] == names


def test_a_profile_names_what_it_refuses_and_the_way_out():
    assert "--input-shape" in p2o_opt.inspect(NMS, profile="npu").target.problems[0]
    fit = p2o_opt.inspect(NMS, profile="npu", input_shapes=shapes_of(NMS)).target
    assert not fit.runs and "--cut-nms" in fit.next_step
    assert any(line.startswith("NonMaxSuppression -> ") for line in fit.problems)
    assert p2o_opt.inspect(NMS, profile="npu", input_shapes=shapes_of(NMS), cut_nms=True).target.runs


def test_json_is_one_object():
    result = CliRunner().invoke(main, ["inspect", str(DIGITS / "model"), "--profile", "cpu", "--json"])
    found = json.loads(result.stdout)
    assert (found["version"], found["format"], found["target"]["runs"]) == (1, "pir", True)


@pytest.mark.parametrize("name", ["weight_only_int8_channel", "weight_only_int16_tensor"])
def test_weights_stored_as_integers_convert_as_in_an_export(name):
    found = p2o_opt.inspect(CASES / "quant" / name)
    assert (found.refusal, found.quantized) == (None, True)
