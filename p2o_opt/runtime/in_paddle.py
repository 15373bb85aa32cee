"""Paddle itself as a reference, where the optional extra is installed. It runs apart, since it prints and aborts."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError

_SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from paddle import inference

folder, program, weights = map(Path, sys.argv[1:])
config = inference.Config(str(program), str(weights)) if weights.is_file() else inference.Config(str(program), "")
config.disable_gpu()
config.disable_mkldnn()
config.switch_ir_optim(False)
predictor = inference.create_predictor(config)
for path in sorted(folder.glob("in*.npz")):
    feed = np.load(path)
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feed["in:" + name])
    predictor.run()
    outputs = [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
    np.savez(folder / path.name.replace("in", "out"), *outputs)
"""


def has_paddle() -> bool:
    return importlib.util.find_spec("paddle") is not None


def run_in_paddle(program: Path, weights: Path | None, feeds: Sequence[Feed]) -> list[list[np.ndarray]]:
    with tempfile.TemporaryDirectory(prefix="p2o-opt-") as name:
        folder = Path(name)
        for index, feed in enumerate(feeds):
            arrays: dict[str, Any] = {f"in:{key}": x for key, x in feed.items()}
            np.savez(folder / f"in{index}.npz", **arrays)
        command = [sys.executable, "-P", "-c", _SCRIPT, name, str(program), str(weights or folder)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            lines = [line.strip() for line in done.stderr.splitlines() if "Error" in line] or [
                f"exit {done.returncode}"
            ]
            raise VerificationError(f"Paddle cannot run the model: {lines[-1][:300]}")
        return [_arrays(folder / f"out{index}.npz") for index in range(len(feeds))]


def _arrays(path: Path) -> list[np.ndarray]:
    with np.load(path) as file:
        return list(file.values())
