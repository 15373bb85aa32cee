"""`export`, from every form of model."""

import shutil
import tarfile

import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.exporter.locate import locate
from p2o_opt.exporter.read import read_program
from p2o_opt.exporter.weights import _tensor
from p2o_opt.graph import model as graph_model
from p2o_opt.runtime.releases import late_passes
from tests.deploy.colours import write_models
from tests.graphs import build, saved
from tests.support import CASES, DIGITS, assert_matches_paddle, session

LEGACY, PIR = CASES / "ops/legacy_batch_norm_nchw", CASES / "ops/pir_batch_norm_nchw"


@pytest.mark.parametrize("profile", ["none", "cpu", "arm"])
def test_the_example_matches_paddle(profile, tmp_path):
    report, test = (
        p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", profile=profile),
        np.load(DIGITS / "test.npz"),
    )
    answers = session(tmp_path / "out.onnx").run(None, {"image": test["image"]})[0]
    np.testing.assert_allclose(answers, test["paddle_output"], atol=1e-5)
    assert ("BatchNormalization" in report.after.operators) == (profile == "none")
    assert (report.opset, report.ir_version, report.inputs[0].shape) == (17, 8, [None, 1, 8, 8])
    assert report.after.bytes == (tmp_path / "out.onnx").stat().st_size


def as_tar(folder):
    with tarfile.open(folder.with_suffix(".tar"), "w") as tar:
        tar.add(folder, "model_infer")
    return folder.with_suffix(".tar")


def as_fluid(folder):
    (folder / "model.pdmodel").rename(folder / "__model__")
    (folder / "model.pdiparams").rename(folder / "__params__")
    return folder


def one_file_a_tensor(folder):
    with locate(LEGACY) as files:
        names = sorted(read_program(files).weights)
    data, start = np.fromfile(as_fluid(folder) / "__params__", "uint8"), 0
    for name in names:
        end = _tensor(data, start)[1]
        data[start:end].tofile(folder / name)
        start = end
    (folder / "__params__").unlink()
    return folder


FORMS = {
    "program": (PIR, lambda folder: folder / "model.json"),
    "legacy program": (LEGACY, lambda folder: folder / "model.pdmodel"),
    "weights": (PIR, lambda folder: folder / "model.pdiparams"),
    "prefix": (LEGACY, lambda folder: folder / "model"),
    "folder": (PIR, lambda folder: folder),
    "tar": (LEGACY, as_tar),
    "fluid": (LEGACY, as_fluid),
    "one file a tensor": (LEGACY, one_file_a_tensor),
}


@pytest.mark.parametrize(("case", "form"), FORMS.values(), ids=FORMS)
def test_every_form_of_model(case, form, tmp_path):
    folder = shutil.copytree(case, tmp_path / "模型 one")
    (folder / "config.json").write_text('{"name": "not a program"}')
    (folder / "model.pdiparams.info").write_bytes(b"\x80\x02.")
    source = form(folder)
    folder.chmod(0o555)
    p2o_opt.export(source, tmp_path / "输出 1.onnx")
    assert_matches_paddle(session(tmp_path / "输出 1.onnx"), case)


def test_shapes_are_fixed_on_request(tmp_path):
    report = p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", input_shapes={"image": (4, 1, 8, 8)})
    assert [port.shape for port in report.inputs + report.outputs] == [[4, 1, 8, 8], [4, 10]]


def test_an_onnx_model_goes_to_the_opset_asked_for(tmp_path):
    source = saved(build(lambda g, x: g.Softmax(g.norm(g.conv(x)), axis=3), opset=11), tmp_path / "in.onnx")
    assert p2o_opt.export(source, tmp_path / "out.onnx", profile="none").opset == 11
    assert p2o_opt.export(source, tmp_path / "out.onnx").opset == 17
    assert p2o_opt.export(source, tmp_path / "out.onnx", opset=18).opset == 18


def test_strict_refuses_what_changes_the_meaning(tmp_path):
    case = CASES / "ops/pir_multinomial_one"
    assert any("multinomial" in line for line in p2o_opt.export(case, tmp_path / "out.onnx").warnings)
    with pytest.raises(p2o_opt.Error, match="multinomial"):
        p2o_opt.export(case, tmp_path / "out.onnx", strict=True)


def test_a_model_that_takes_no_made_up_input_says_so(tmp_path):
    source = saved(build(lambda g, x: g.Reshape(x, [1, 7919]), ("N", "T")), tmp_path / "in.onnx")
    report = p2o_opt.export(source, tmp_path / "out.onnx")
    assert report.verification.data == "none" and "NOT VERIFIED" in report.warnings[0]
    np.save(tmp_path / "x.npy", np.ones((1, 7919), "float32"))
    assert p2o_opt.export(source, tmp_path / "out.onnx", data=tmp_path / "x.npy").verification.data == "given"


def test_dictionary_and_preprocessing_travel_with_the_model(tmp_path):
    folder = write_models(tmp_path)[2].parent
    text = "PreProcess: {transform_ops: [{NormalizeImage: {scale: 1./16., mean: [0], std: [1]}}]}\n"
    text += "PostProcess: {name: CTCLabelDecode, character_dict: [%s]}"
    (folder / "inference.yml").write_text(text % "a, 字", encoding="utf-8")
    p2o_opt.export(folder, tmp_path / "first.onnx")
    p2o_opt.export(tmp_path / "first.onnx", tmp_path / "again.onnx")
    entries = {entry.key: entry.value for entry in onnx.load(tmp_path / "again.onnx").metadata_props}
    assert entries["character"].splitlines() == list("a字")
    assert '"scale":0.0625' in entries["p2o_opt.preprocessing"]
    (folder / "inference.yml").write_text(text % "a", encoding="utf-8")
    with pytest.raises(p2o_opt.Error, match="1 entries, but the model has 4 classes"):
        p2o_opt.export(folder, tmp_path / "first.onnx")


@pytest.mark.parametrize("precision", ["fp32", "int8-weights"])
def test_weights_that_one_file_cannot_hold_go_beside_it(precision, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_model.save, "__defaults__", (1000,))
    test = np.load(DIGITS / "test.npz")
    p2o_opt.export(DIGITS / "model", tmp_path / "first.onnx")
    p2o_opt.export(tmp_path / "first.onnx", tmp_path / "out.onnx", precision=precision)
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out.onnx", "out.onnx.data"]
    answers = session(tmp_path / "out.onnx").run(None, {"image": test["image"]})[0]
    np.testing.assert_allclose(answers, test["paddle_output"], atol=0.05)


def test_the_names_of_inputs_and_outputs_are_kept(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[2] val_0) => (float[2] val_1, float[2] val_0, float[1] c) <float[1] c = {1}> { val_1 = Relu(val_0) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "in.onnx")
    report = p2o_opt.export(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert [port.name for port in report.inputs + report.outputs] == ["val_0", "val_1", "val_0", "c"]


def test_a_quantized_onnx_file_keeps_its_precision(tmp_path):
    """Its activations may live in its rounding, so taking that away would change it."""
    p2o_opt.export(DIGITS / "model", tmp_path / "int8.onnx", calib=DIGITS / "calib.npy", precision="int8")
    with pytest.raises(p2o_opt.Error, match="already quantized"):
        p2o_opt.export(tmp_path / "int8.onnx", tmp_path / "out.onnx", precision="fp32")
    assert p2o_opt.export(tmp_path / "int8.onnx", tmp_path / "out.onnx").precision == "int8"
    feed = {"image": np.load(DIGITS / "calib.npy")}
    np.testing.assert_allclose(
        *(session(tmp_path / name).run(None, feed)[0] for name in ("out.onnx", "int8.onnx")), atol=1e-6
    )


@pytest.mark.parametrize("precision", ["fp16", "int8-dynamic", "int8-weights"])
def test_the_example_in_other_precisions(precision, tmp_path):
    p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", precision=precision)
    test = np.load(DIGITS / "test.npz")
    np.testing.assert_allclose(
        session(tmp_path / "out.onnx").run(None, {"image": test["image"]})[0], test["paddle_output"], atol=0.05
    )


def test_a_model_for_arms_fp16_kernels_is_verified_and_judged_on_any_cpu(tmp_path):
    options = {"profile": "arm", "precision": "fp16", "data": DIGITS / "test.npz"}
    report = p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", **options)
    assert "NhwcFusedConv" in report.after.operators and any("fp16 arithmetic" in line for line in report.warnings)
    assert 0 < report.quantization.error < 0.01 and "simulation" in report.quantization.checked_in
    assert p2o_opt.verify(DIGITS / "model", tmp_path / "out.onnx", data=DIGITS / "test.npz").tolerance == 0.02


@pytest.mark.skipif(bool(late_passes(None)), reason="the installed onnxruntime is itself an old one")
def test_an_old_onnxruntime_bounds_the_operators_and_the_opset(tmp_path):
    source = saved(build(lambda g, x: g.HardSwish(g.conv(x)), opset=21), tmp_path / "in.onnx")
    newest = p2o_opt.export(source, tmp_path / "out.onnx", profile="rpi5")
    assert newest.min_onnxruntime == "1.30"
    old = p2o_opt.export(source, tmp_path / "out.onnx", profile="arm", onnxruntime="1.16")
    assert (old.min_onnxruntime, old.opset, old.ir_version, old.warnings) == ("1.16", 19, 9, [])
    with pytest.raises(p2o_opt.Error, match="because of opset 21"):
        p2o_opt.export(source, tmp_path / "out.onnx", onnxruntime="1.16", opset=21)


def test_int4_weights_take_an_eighth_of_the_room(tmp_path):
    source = saved(build(lambda g, x: g.linear(x, 512), ("N", 512)), tmp_path / "in.onnx")
    report = p2o_opt.export(source, tmp_path / "out.onnx", precision="int4-weights")
    assert "MatMulNBits" in report.after.operators and report.after.bytes < 0.17 * report.before.bytes
    assert report.quantization.error < 0.12
