"""The commands of docs/guide.md, as they stand."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
from PIL import Image

from tests.boards import put_on_path, ssh_board
from tests.support import DIGITS, ROOT

# The digits model as a recognizer of one character: 10 classes are a blank, 8 entries and a space.
CONFIG = """
PreProcess:
  transform_ops:
  - RecResizeImg: {image_shape: [1, 8, 8]}
  - NormalizeImage: {mean: [0], std: [1]}
PostProcess: {name: CTCLabelDecode, character_dict: [1, 2, 3, 4, 5, 6, 7, 8]}
"""


def test_the_guide_ends_with_an_int8_bundle_that_passes_on_the_board(tmp_path, monkeypatch):
    shutil.copytree(DIGITS / "model", tmp_path / "server/rec_infer")
    (tmp_path / "server/rec_infer/inference.yml").write_text(CONFIG)
    download = shutil.make_archive(tmp_path / "download", "tar", tmp_path / "server")
    (work := tmp_path / "work").joinpath("lines").mkdir(parents=True)
    for index, digit in enumerate(np.load(DIGITS / "calib.npy")[:40, 0]):
        Image.fromarray(np.uint8(255 * digit.clip(0, 1))).save(work / f"lines/{index}.png")
    guide = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))

    with ssh_board(tmp_path, monkeypatch):
        put_on_path(tmp_path / "bin", "curl", f'cp {shlex.quote(download)} "${{2##*/}}"', monkeypatch)
        put_on_path(tmp_path / "bin", "p2o-opt", f'exec {shlex.quote(sys.executable)} -m p2o_opt "$@"', monkeypatch)
        done = subprocess.run(["sh", "-ec", script], cwd=work, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1].startswith("ok    arm:")
    [model] = json.loads((tmp_path / "home/rec/manifest.json").read_bytes())["models"]
    assert (model["precision"], model["dictionary"]) == ("int8", "arm/dictionary.txt")
    assert "Quantization error per layer" in (work / "rec/report.html").read_text(encoding="utf-8")
    saved = json.loads((work / "board.json").read_bytes())
    assert (saved["device"], len(saved["results"])) == ("ssh://board", 2)
