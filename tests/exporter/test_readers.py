"""What a program's file says, apart from its operators. tests/recipes/programs.py has what Paddle can record."""

import codecs
import json
import shutil
import tarfile

import pytest

import p2o_opt
from tests.support import CASES, assert_matches_paddle, session

CASE = CASES / "ops/pir_batch_norm_nchw"


@pytest.fixture
def edited(tmp_path):
    """Gives the case's folder, after a function has changed its program and that program's operators."""

    def write(change):
        path = shutil.copytree(CASE, tmp_path / "model") / "model.json"
        file = json.loads(path.read_bytes())
        change(file, file["program"]["regions"][0]["blocks"][0]["ops"])
        path.write_bytes(codecs.BOM_UTF8 + json.dumps(file).encode())
        return path.parent

    return write


def test_persistable_data_is_a_weight_and_no_input(edited, tmp_path):
    def as_data(_, ops):
        """As `paddle.pir.core.create_persistable_value` is saved."""
        name = {"N": "name", "AT": {"#": "0.a_str", "D": ops[0]["A"][3]}}
        kept = {"N": "persistable", "AT": {"#": "0.a_array", "D": [{"#": "0.a_bool", "D": True}]}}
        ops[0] = {"#": "1.data", "A": [name], "I": [], "O": [ops[0]["O"]], "OA": [kept]}

    p2o_opt.export(edited(as_data), tmp_path / "out.onnx", profile="none")
    assert_matches_paddle(session(tmp_path / "out.onnx"), CASE)


def test_a_custom_operator_is_not_taken_for_paddles_of_that_name(edited):
    def as_custom(_, ops):
        next(op for op in ops if op["#"] == "1.batch_norm_")["#"] = "3.batch_norm"

    assert list(p2o_opt.inspect(edited(as_custom)).unsupported) == ["custom_op.batch_norm"]


def test_a_newer_version_is_a_warning_or_under_strict_a_refusal(edited, tmp_path):
    folder = edited(lambda file, _: file["base_code"].update(version=99))
    assert "PIR version 99" in p2o_opt.export(folder, tmp_path / "out.onnx", profile="none").warnings[0]
    with pytest.raises(p2o_opt.Error, match="PIR version 99"):
        p2o_opt.export(folder, tmp_path / "out.onnx", strict=True)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.TGZ"])
def test_an_archive_is_read_whatever_its_name_says_of_compression(name, mode, tmp_path):
    with tarfile.open(tmp_path / name, mode) as tar:
        tar.add(CASE, "模型")
    p2o_opt.export(tmp_path / name, tmp_path / "out.onnx", profile="none")
    assert_matches_paddle(session(tmp_path / "out.onnx"), CASE)
