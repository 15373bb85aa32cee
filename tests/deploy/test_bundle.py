import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import onnx_ir as ir
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.deploy.archive import files_under, pack
from p2o_opt.deploy.bundle import is_bundle, verify_bundle
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.inference.golden import relative_error, unordered_error
from tests.boards import ARM_PYTHON, dense, needs_arm, text_model
from tests.support import DIGITS

FILES = ["SHA256SUMS", "cpu/golden.npz", "cpu/model.onnx", "inference/steps.py", "manifest.json", "run.py"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dense(tmp_path_factory.mktemp("model") / "dense.onnx")


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path = tmp_path_factory.mktemp("digits") / "bundle"
    p2o_opt.package(DIGITS / "model", path, profiles=["cpu", "arm"], ort=True, report=False, golden=DIGITS / "test.npz")
    return path


@pytest.fixture
def bundle(model, tmp_path):
    p2o_opt.package(model, tmp_path / "bundle", report=False)
    return tmp_path / "bundle"


def run(bundle, *arguments, python=sys.executable):
    return subprocess.run([python, bundle / "run.py", *arguments], capture_output=True, text=True)


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_bytes())


def contents(folder):
    return {name: path.read_bytes() for name, path in files_under(folder).items()}


def test_the_manifest_describes_each_model_and_file(digits):
    manifest = manifest_of(digits)
    assert (manifest["version"], manifest["tools"]["p2o-opt"]) == (3, p2o_opt.__version__)
    assert [(m["profile"], m["file"]) for m in manifest["models"]] == [(p, f"{p}/model.onnx") for p in ("cpu", "arm")]
    assert manifest["models"][0]["inputs"] == [{"name": "image", "dtype": "float32", "shape": [None, 1, 8, 8]}]
    for name, entry in manifest["files"].items():
        data = (digits / name).read_bytes()
        assert entry == {"sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}
    assert verify_bundle(digits) == list(contents(digits))
    assert (digits / "arm/operators.config").read_text().startswith("ai.onnx;")


def test_the_golden_sample_is_paddles(digits):
    golden, test = np.load(digits / "arm/golden.npz"), np.load(DIGITS / "test.npz")
    np.testing.assert_array_equal(golden["in:image"], test["image"][:1])
    np.testing.assert_allclose(golden["out:0"], test["paddle_output"][:1], atol=1e-4)


@pytest.mark.parametrize("arguments", [[], ["--ort"]])
@pytest.mark.parametrize("python", [sys.executable, pytest.param(ARM_PYTHON, marks=needs_arm)], ids=["here", "arm"])
def test_the_runner_passes(digits, python, arguments):
    done = run(digits, *arguments, python=python)
    assert (done.returncode, done.stdout.count("ok    ")) == (0, 2), done.stdout + done.stderr


@pytest.mark.skipif("P2O_OPT_OLD_PYTHON" not in os.environ, reason="P2O_OPT_OLD_PYTHON is not set")
def test_the_runner_passes_on_the_oldest_release_claimed(digits):
    done = run(digits, "--profile", "cpu", python=os.environ["P2O_OPT_OLD_PYTHON"])
    assert done.returncode == 0 and f"onnxruntime {manifest_of(digits)['models'][0]['min_onnxruntime']}." in done.stdout


def test_the_runner_fails_on_other_outputs_files_or_providers(bundle):
    done = run(bundle, "--provider", "NoSuchExecutionProvider")
    assert done.returncode == 1 and "FAIL" in done.stdout
    golden = dict(np.load(bundle / "cpu/golden.npz"))
    np.savez(bundle / "cpu/golden.npz", **golden | {"out:0": golden["out:0"] * 1.01})
    assert "golden.npz has changed" in run(bundle).stdout
    manifest = manifest_of(bundle)
    del manifest["files"]["cpu/golden.npz"]
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    done = run(bundle)
    assert done.returncode == 1 and "error 0.0099 (limit 0.001)" in done.stdout


def test_the_error_of_an_output():
    assert relative_error(np.array([3.0, 5.0, np.inf]), np.array([3.0, 4.0, np.inf])) == pytest.approx(0.2)
    assert relative_error(np.array([1, 2, 3, 4]), np.array([1, 2, 3, 5])) == 0.25
    assert relative_error(np.array([np.nan]), np.ones(1)) == relative_error(np.ones(2), np.ones(1)) == np.inf


def test_the_error_of_sorted_values():
    want = np.arange(1000.0)
    assert unordered_error(want[::-1], want) == 0 and unordered_error(want[:-1], want) < 0.002
    assert unordered_error(want * 1.5, want) == pytest.approx(0.5) and unordered_error(want[:0], want) == np.inf


def test_an_unstable_output_is_compared_in_sorted_order(tmp_path):
    text = "(float[9999] x) => (float[9999] y, float[9999] z) { y = Neg(x) z = RandomNormalLike(x) }"
    made = p2o_opt.package(text_model(tmp_path / "m.onnx", text), tmp_path / "b", report=False)
    golden = made.manifest.models[0].golden
    assert golden.tolerances == [0.001, None] and golden.unordered_tolerances[1] < 0.2
    assert "sorted order" in made.warnings[-1] and "'z', sorted, has error" in run(tmp_path / "b").stdout
    np.save(tmp_path / "x.npy", np.arange(9999, dtype="float32"))
    given = p2o_opt.package(tmp_path / "m.onnx", tmp_path / "b", report=False, golden=tmp_path / "x.npy")
    assert "--golden" in made.warnings[-1] and given.warnings[-1].endswith("sorted order.")


def test_the_golden_sample_is_one_that_is_stable_and_says_something(tmp_path):
    """The first sample gives zeros, and the second sits on the step of Floor."""
    path = text_model(tmp_path / "m.onnx", "(float[1,64] x) => (float[1,64] y) { y = Floor(x) }")
    np.save(tmp_path / "x.npy", np.float32([[0.5] * 64, [1] * 64, [2.5] * 64]))
    made = p2o_opt.package(path, tmp_path / "b", report=False, golden=tmp_path / "x.npy")
    assert made.manifest.models[0].golden.tolerances == [0.001]
    assert np.load(tmp_path / "b/cpu/golden.npz")["out:0"].tolist() == [[2] * 64]


def test_the_self_test_needs_no_opencv(bundle, tmp_path, monkeypatch):
    (tmp_path / "cv2.py").write_text("raise ImportError('no cv2 here')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run(bundle).returncode == 0 and "pip install opencv" in run(bundle, DIGITS / "seven.png").stderr


def test_the_dictionary_travels_with_the_model(model, tmp_path):
    entries = [chr(0x4E00 + index) for index in range(30)]
    (tmp_path / "keys.txt").write_bytes("\r\n".join(entries).encode("utf-8-sig"))
    made = p2o_opt.package(model, tmp_path / "b", report=False, dictionary=tmp_path / "keys.txt")
    assert (tmp_path / "b" / made.manifest.models[0].dictionary).read_text(encoding="utf-8").split() == entries
    assert ir.load(tmp_path / "b/cpu/model.onnx").metadata_props["character"] == "\n".join(entries)


def test_another_process_elsewhere_writes_the_same_bytes(digits, tmp_path):
    shutil.copytree(DIGITS / "model", tmp_path / "moved")
    arguments = [
        "moved",
        "-o",
        "again",
        "--profile",
        "cpu",
        "--profile",
        "arm",
        "--ort",
        "--golden",
        DIGITS / "test.npz",
    ]
    subprocess.run([sys.executable, "-m", "p2o_opt", "package", *arguments, "--no-report"], cwd=tmp_path, check=True)
    for name in ["manifest.json", *manifest_of(digits)["files"]]:
        assert (tmp_path / "again" / name).read_bytes() == (digits / name).read_bytes()


def test_an_int8_bundle_is_the_same_each_time(tmp_path):
    np.save(tmp_path / "calib.npy", np.load(DIGITS / "calib.npy")[:16])
    first, second = (
        p2o_opt.package(DIGITS / "model", tmp_path / name, calib=tmp_path / "calib.npy", precision="int8", report=False)
        for name in "ab"
    )
    assert first.manifest == second.manifest and first.manifest.models[0].precision == "int8"


@pytest.mark.parametrize("name", ["b.zip", "b.tar", "b.tar.gz"])
def test_an_archive_holds_the_same_bundle(model, bundle, tmp_path, name):
    path = tmp_path / name
    done = CliRunner().invoke(main, ["package", str(model), "-o", str(path), "--no-report", "--json"])
    assert list(json.loads(done.stdout)["files"]) == verify_bundle(path) == list(contents(bundle)) and is_bundle(path)
    first = path.read_bytes()
    p2o_opt.package(model, path, report=False)
    assert path.read_bytes() == first
    shutil.unpack_archive(path, tmp_path / "out")
    assert contents(tmp_path / "out/b") == contents(bundle)
    path.write_bytes(first[: len(first) // 2])
    with pytest.raises(VerificationError, match="not a whole archive"):
        verify_bundle(path)


@pytest.mark.parametrize("name", FILES)
def test_each_changed_or_missing_file_is_named(bundle, tmp_path, name):
    data = bytearray((bundle / name).read_bytes())
    data[0] ^= 1
    for fault, spoil in [("changed", lambda path: path.write_bytes(data)), ("missing", lambda path: path.unlink())]:
        spoil(bundle / name)
        pack(bundle, tmp_path / "b.zip")
        for path in (bundle, tmp_path / "b.zip"):
            with pytest.raises(VerificationError) as caught:
                verify_bundle(path)
            assert str(caught.value).splitlines()[1:] == [f"  {name} is {fault}"] and is_bundle(path)


def test_a_damaged_archive_raises_only_our_errors(bundle, tmp_path):
    random, names = np.random.default_rng(0), list(contents(bundle))
    for path in (tmp_path / "b.zip", tmp_path / "b.tgz"):
        pack(bundle, path)
        whole, refused = path.read_bytes(), 0
        for place in [*random.integers(len(whole), size=60), *range(-120, 0)]:
            data = bytearray(whole)
            data[place] ^= 1 << random.integers(8)
            path.write_bytes(data)
            try:
                assert verify_bundle(path) == names
            except p2o_opt.Error:
                refused += 1
        assert refused > 50


def test_a_manifest_cannot_reach_outside(bundle, tmp_path):
    manifest = manifest_of(bundle)
    outside = shutil.move(bundle / "cpu/model.onnx", tmp_path / "outside")
    (bundle / "cpu/model.onnx").symlink_to(outside)
    manifest["files"] |= dict.fromkeys(["../outside", str(outside)], manifest["files"]["cpu/model.onnx"])
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(VerificationError, match=r"(?s)\.\./outside is missing.*/outside is missing.*not a plain file"):
        verify_bundle(bundle)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../x", tarfile.REGTYPE), ("/x", tarfile.REGTYPE), ("b/x", tarfile.SYMTYPE), ("b/./run.py", tarfile.REGTYPE)],
)
def test_an_archive_cannot_reach_outside(bundle, tmp_path, name, kind):
    pack(bundle, path := tmp_path / "b.tar")
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(path, "a") as archive:
        archive.addfile(member, io.BytesIO())
    with pytest.raises(VerificationError, match="Do not unpack it"):
        verify_bundle(path)


def test_a_newer_bundle_is_explained(bundle):
    (bundle / "manifest.json").write_text(json.dumps(manifest_of(bundle) | {"version": 4}))
    with pytest.raises(InputError, match="Upgrade p2o-opt"):
        verify_bundle(bundle)


def test_only_a_bundle_is_replaced(model, bundle, tmp_path):
    p2o_opt.package(model, bundle, profiles="none", report=False)
    assert (bundle / "none").is_dir() and not (bundle / "cpu").exists()
    (bundle / "notes.txt").write_text("mine")
    (tmp_path / "app").mkdir()
    (tmp_path / "app/manifest.json").write_text('{"name": "an app"}')
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.jpg", "")
    before = contents(tmp_path)
    for name in ("bundle", "app", "photos.zip", "app/manifest.json"):
        with pytest.raises(InputError, match=r"not a bundle|added or edited"):
            p2o_opt.package(model, tmp_path / name)
    with pytest.raises(InputError, match="overwrite an input"):
        p2o_opt.package(bundle / "none/model.onnx", bundle)
    assert contents(tmp_path) == before and not is_bundle(DIGITS / "model") and not is_bundle(model)


@pytest.mark.parametrize("name", ["cpp/main.cpp", "run.py", "manifest.json"])
def test_an_edit_in_a_bundle_survives(model, bundle, tmp_path, name):
    with (bundle / name).open("a") as file:
        file.write("\n")
    pack(bundle, tmp_path / "b.zip")
    before = contents(tmp_path)
    for output in (bundle, tmp_path / "b.zip"):
        with pytest.raises(InputError, match=f"edited since it was packaged: {name}"):
            p2o_opt.package(model, output, report=False)
    assert contents(tmp_path) == before
    (bundle / name).rename(tmp_path / "mine")  # as the message advises
    p2o_opt.package(model, bundle, report=False)
    assert name in verify_bundle(bundle)


def test_a_failure_leaves_the_old_bundle_and_nothing_else(model, bundle, tmp_path):
    (tmp_path / "static.toml").write_text("[target]\nstatic_shapes = true\n")
    before = contents(tmp_path)
    for profiles in (["cpu", tmp_path / "static.toml"], ["cpu", "cpu"]):
        with pytest.raises(p2o_opt.Error, match=r"--input-shape|own name"):
            p2o_opt.package(model, bundle, profiles=profiles)
    assert contents(tmp_path) == before and len(list(tmp_path.iterdir())) == 2


def test_the_runner_explains_a_damaged_manifest(bundle):
    (bundle / "manifest.json").write_text("{")
    done = run(bundle)
    assert (done.returncode, done.stderr) == (
        1,
        "FAIL  manifest.json is missing or has changed; copy the bundle again\n",
    )


def test_a_given_dictionary_serves_the_report_too(tmp_path):
    model = shutil.copytree(DIGITS / "model", tmp_path / "model")
    (model / "inference.yml").write_text("PostProcess: {name: CTCLabelDecode, character_dict: [stale]}")
    (tmp_path / "keys.txt").write_text("\n".join("12345678"))
    assert "report.html" in p2o_opt.package(model, tmp_path / "bundle", dictionary=tmp_path / "keys.txt").files
