"""Each bad file gets a short refusal from the command line, under a memory cap, and leaves nothing behind."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from p2o_opt.cli import main
from tests.hostile import files, models  # noqa: F401 (they fill BAD)
from tests.hostile.registry import BAD
from tests.support import DIGITS, ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")


def outcome(write):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        arguments = write().split()
        Path("out.onnx").write_bytes(b"earlier")
        before = sorted(Path().rglob("*"))
        result = CliRunner().invoke(main, arguments + ["-o", "out.onnx"] * (arguments[0] == "export"))
        untouched = sorted(Path().rglob("*")) == before and Path("out.onnx").read_bytes() == b"earlier"
        return result.exit_code, result.output, untouched


def good():
    Path("model").symlink_to(DIGITS / "model")
    return "export model"


def test_bad_files_are_refused_and_a_good_one_is_not():
    """One process for all, since most of a run is Python's start. Threads would spend the cap on their stacks."""
    command = ["sh", "-c", 'ulimit -v 2097152 && exec "$0" -m tests.hostile.test_files', sys.executable]
    frugal = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    done = subprocess.run(command, cwd=ROOT, env=frugal, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    outcomes = json.loads(done.stdout)
    assert outcomes.pop("good")[0] == 0 and outcomes.keys() == BAD.keys()
    wrong = {
        name: said
        for name, (status, said, untouched) in outcomes.items()
        if not (status == 1 and untouched and len(said) < 600 and re.match(f"(?s)Error: .*({BAD[name][1]})", said))
        or "Unexpected" in said
    }
    assert wrong == {}


if __name__ == "__main__":
    print(json.dumps({name: outcome(write) for name, (write, _) in BAD.items()} | {"good": outcome(good)}))
