"""The `.ort` form of a model, and the operators that a minimal build of onnxruntime needs for it."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from p2o_opt.errors import Unsupported


def write_minimal(model: Path, target: Path, operators: Path, signed: bool) -> None:
    """`signed` keeps int8 activations, which ARM's kernels take. The graph is never laid out for this CPU.

    onnxruntime's converter prints and configures logging, so it gets a process of its own. It gets a copy of the model,
    since it takes no path that is not UTF-8, and resolves links.
    """
    with tempfile.TemporaryDirectory(prefix="p2o-opt-") as folder:
        command = [sys.executable, "-m", "onnxruntime.tools.convert_onnx_models_to_ort", shutil.copy(model, folder)]
        command += ["--output_dir", ".", "--optimization_style", "Fixed"]
        command += ["--target_platform", "arm"] if signed else []
        done = subprocess.run(command, cwd=folder, capture_output=True)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:400]
            raise Unsupported(f"onnxruntime cannot write this model as .ort: {reason}. Leave out --ort.")
        shutil.move(next(Path(folder).glob("*.ort")), target)
        lines = next(Path(folder).glob("*.config")).read_bytes().splitlines()
        operators.write_bytes(b"".join(line + b"\n" for line in lines if not line.startswith(b"#")))  # they name paths
