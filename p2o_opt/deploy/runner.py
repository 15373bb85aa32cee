"""Checks that this bundle's models give their golden outputs here. Needs Python 3.7, numpy and onnxruntime."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

HERE = Path(__file__).resolve().parent
FLOOR = 1e-3  # an output smaller than this, in root mean square, is judged as if it were this large


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """The root-mean-square error over the root mean square; for integers, the share that differ."""
    if got.shape != want.shape:
        return float("inf")
    if want.dtype.kind != "f":
        return float(np.sum(got != want) / max(want.size, 1))
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return float("inf")
    got, want = got[finite].astype(np.float64), want[finite].astype(np.float64)
    return float(np.linalg.norm(got - want)) / max(float(np.linalg.norm(want)), FLOOR * max(want.size, 1) ** 0.5)


def check(model: dict[str, Any], files: dict[str, Any], provider: str, minimal: bool) -> str:
    for name in (name for name in files if Path(name).parent == Path(model["file"]).parent):
        digest = hashlib.sha256()
        with (HERE / name).open("rb") as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
        if digest.hexdigest() != files[name]["sha256"]:
            raise ValueError(f"{name} has changed; copy the bundle again")
    form = model["ort"] if minimal else model
    if form is None:
        raise ValueError("it has no .ort file; package it with --ort")
    try:
        session = ort.InferenceSession(str(HERE / form["file"]), providers=[provider], enable_fallback=False)
    except Exception as error:
        raise ValueError(f"it does not load (it needs onnxruntime {form['min_onnxruntime']}+): {error}") from error
    if provider not in session.get_providers():
        raise ValueError(f"{provider} did not start; this onnxruntime has {ort.get_available_providers()}")
    session.disable_fallback()
    golden, verdicts = np.load(HERE / model["golden"]["file"]), []
    outputs = session.run(None, {port["name"]: golden["in:" + port["name"]] for port in model["inputs"]})
    for index, tolerance in enumerate(model["golden"]["tolerances"]):
        name, got, want = repr(model["outputs"][index]["name"]), np.asarray(outputs[index]), golden[f"out:{index}"]
        if (got.dtype, got.ndim) != (want.dtype, want.ndim):
            raise ValueError(f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
        if tolerance is None:
            verdicts.append(f"{name} has its type and rank (values not compared)")
            continue
        verdicts.append(f"{name} has error {relative_error(got, want):.2g} (limit {tolerance:g})")
        if relative_error(got, want) > tolerance:
            raise ValueError(verdicts[-1])
    return "; ".join(verdicts)


def main() -> int:
    try:
        manifest = json.loads((HERE / "manifest.json").read_bytes())
        models = {model["profile"]: model for model in manifest["models"]}
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        models = {}
    if not models:
        sys.exit("FAIL  manifest.json is missing or has changed; copy the bundle again")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="append", choices=list(models), help="default: all")
    parser.add_argument("--provider", default="CPUExecutionProvider")
    parser.add_argument("--ort", action="store_true", help="run the .ort files")
    arguments, status = parser.parse_args(), 0
    print(f"onnxruntime {ort.__version__}, {arguments.provider}")
    for name in arguments.profile or models:
        try:
            line = f"ok    {name}: {check(models[name], manifest['files'], arguments.provider, arguments.ort)}"
        except Exception as error:  # onnxruntime's errors share no base class
            line, status = f"FAIL  {name}: {error}", 1
        print(line.encode("unicode_escape").decode())  # a model's text must not steer, or overwhelm, the console
    return status


if __name__ == "__main__":
    sys.exit(main())
