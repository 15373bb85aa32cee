"""What an earlier release stored still opens, whole."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import onnx
import pytest

import p2o_opt
from p2o_opt.deploy.bundle import read_manifest
from p2o_opt.profiles import load_profile
from tests.support import DIGITS

pytestmark = pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)


def model_of(stored, folder):
    shutil.unpack_archive(stored / "bundle.zip", folder)
    return next(folder.rglob("model.onnx"))


def test_a_bundle(stored):
    assert {"cpu/model.onnx", "cpu/golden.npz", "run.py"} <= set(p2o_opt.verify(stored / "bundle.zip").files)


def test_a_manifest_opens_whole(stored, tmp_path):
    written = json.loads((model_of(stored, tmp_path).parent.parent / "manifest.json").read_bytes())
    for model in written["models"]:  # the fields that summed up the steps live on as those, which the answers test
        model["preprocessing"] = {key: each for key, each in model["preprocessing"].items() if "steps" in key}
    assert holds(msgspec.json.decode(msgspec.json.encode(read_manifest(stored / "bundle.zip"))), written)


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_bundle_answers(stored):
    (result,) = p2o_opt.run(stored / "bundle.zip", DIGITS / "seven.png").results
    assert result.answer["classes"][0]["label"] == "seven"


def test_a_models_metadata(stored, tmp_path):
    model = model_of(stored, tmp_path)
    p2o_opt.export(model, tmp_path / "again.onnx")
    before, after = ({e.key: e.value for e in onnx.load(p).metadata_props} for p in (model, tmp_path / "again.onnx"))
    assert json.loads(after["p2o_opt.labels"])[9] == "nine"
    old, new = (json.loads(each["p2o_opt.preprocessing"]) for each in (before, after))
    assert new["steps"] == old.get("steps", new["steps"])
    if "mean" in old:  # version 3 has only the steps
        assert {"op": "Normalize"} | {key: old[key] for key in ("mean", "std", "scale")} in new["steps"]


def test_what_made_a_model(stored, tmp_path):
    """Versions 1 and 2 did not record it."""
    model = model_of(stored, tmp_path)
    written = {entry.key: entry.value for entry in onnx.load(model).metadata_props}.get("p2o_opt.provenance", "null")
    for opened in (p2o_opt.inspect(model), *p2o_opt.inspect(stored / "bundle.zip").models):
        assert holds(msgspec.json.decode(msgspec.json.encode(opened.provenance)), json.loads(written))
        assert (opened.profile, opened.provenance is None) == ("cpu", stored.name in ("v1", "v2"))


def test_benchmark_results(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(model_of(stored, tmp_path).parent)
    (result,) = p2o_opt.bench(["model.onnx"], runs=10, compare=stored / "bench.json", tolerance=1e9).results
    assert result.saved_p50_ms == json.loads((stored / "bench.json").read_bytes())["results"][0]["p50_ms"]


def test_a_profile(stored):
    loaded = msgspec.json.decode(msgspec.json.encode(load_profile(stored / "profile.toml")))
    written = tomllib.loads((stored / "profile.toml").read_text(encoding="utf-8"))
    accuracy = loaded["accuracy"] | {"judge": loaded["accuracy"]["measure"]}
    loaded["quantize"] |= accuracy | {"integer_attention": False}  # as version 1 had them
    assert holds(loaded, {key: value for key, value in written.items() if key != "version"})
