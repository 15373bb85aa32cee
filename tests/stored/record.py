"""Store one file of each format, as this release writes it. Run it before a format's version is raised.

python tests/stored/record.py v2
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import p2o_opt

HERE = Path(__file__).resolve().parent
DIGITS = HERE.parent.parent / "examples/digits"


def record(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        shutil.copytree(DIGITS / "model", "digits")
        p2o_opt.package("digits", folder / "bundle.zip", calib=DIGITS / "calib.npy", precision="int8", report=False)
        p2o_opt.export("digits", "model.onnx", calib=DIGITS / "calib.npy", precision="int8")
        p2o_opt.bench(["model.onnx"], runs=20, save=folder / "bench.json")
        os.chdir(folder)  # Windows cannot remove the current folder
    (folder / "profile.toml").write_bytes(subprocess.check_output([sys.executable, "-m", "p2o_opt", "profiles", "npu"]))


if __name__ == "__main__":
    record(HERE / sys.argv[1])
