"""Running models and judging them against Paddle's recorded outputs."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests/cases"
DIGITS = ROOT / "examples/digits"


def cases(*folders):
    """The case folders under tests/cases/FOLDER, or under every folder."""
    return sorted(path.parent for folder in folders or ["*"] for path in CASES.glob(f"{folder}/*/sample0.npz"))


def session(model, literal=False, as_run=None, signed=False):
    """`literal` keeps onnxruntime from fusing quantized operators; `as_run` saves the graph that it runs."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if literal:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.qdqisint8allowed", str(int(signed)))  # as on ARM
    if as_run:
        options.optimized_model_filepath = str(as_run)
    source = ir.to_proto(model).SerializeToString() if isinstance(model, ir.Model) else str(model)
    onnx.checker.check_model(source, full_check=True)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def as_run(path, signed=False):
    """The operators that onnxruntime runs for this file, after its own rewrites."""
    session(path, as_run=path.with_name("as_run.onnx"), signed=signed)
    return [node.op_type for node in onnx.load(path.with_name("as_run.onnx")).graph.node]


def integer_kernels(path):
    return sum(kind in ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat") for kind in as_run(path))


def rules_of(case):
    return json.loads((case / "case.json").read_text(encoding="utf-8")) if (case / "case.json").exists() else {}


def assert_matches_paddle(runner, case, **overrides):
    rules = rules_of(case) | overrides
    for path in sorted(case.glob("sample*.npz")):
        sample = np.load(path)
        outputs = runner.run(None, {key[3:]: sample[key] for key in sample if key.startswith("in:")})
        assert len(outputs) == sum(key.startswith("out:") for key in sample)
        for index, got in enumerate(outputs):
            assert_close(got, sample[f"out:{index}"], rules)


def assert_close(got, want, rules):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if rules.get("compare") == "shape" or want.size == 0:
        return
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    rows = rules.get("compare") == "rows" and want.ndim == 2
    peak = np.abs(want).max(axis=0 if rows else None, where=np.isfinite(want), initial=1.0)
    atol, rtol = rules.get("atol", 1e-4 * peak), rules.get("rtol", 0.0)
    if rows:
        close = np.isclose(got[:, None], want[None], rtol, atol).all(axis=2)
        assert close.any(axis=0).all() and close.any(axis=1).all()
    else:
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
