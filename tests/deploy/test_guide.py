"""The commands of docs/guide.md, as they stand."""

import json
import re
import shlex
import shutil
import subprocess
import sys

from tests.boards import put_on_path, ssh_board
from tests.deploy.colours import write_models, write_page
from tests.support import ROOT

# In the form of the files that PaddleOCR 3 ships.
DOWNLOADS = {
    "det": """
Global: {model_name: PP-OCRv5_mobile_det}
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - DetResizeForTest: {resize_long: 960}
  - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], scale: 1./255.}
PostProcess: {name: DBPostProcess, thresh: 0.3, box_thresh: 0.6, unclip_ratio: 1.5}
""",
    "rec": """
Global: {model_name: PP-OCRv5_mobile_rec}
PreProcess:
  transform_ops:
  - DecodeImage: {img_mode: BGR}
  - RecResizeImg: {image_shape: [3, 48, 320]}
PostProcess: {name: CTCLabelDecode, character_dict: [r, g, b]}
""",
}


def test_the_guide_ends_with_text_from_a_bundle_on_the_board(tmp_path, monkeypatch):
    server, work = tmp_path / "server", tmp_path / "work"
    write_models(server)
    for name, text in DOWNLOADS.items():
        (server / name / "inference.yml").write_text(text)
        shutil.make_archive(server / f"PP-OCRv5_mobile_{name}_infer", "tar", server, name)
    work.mkdir()
    for index, word in enumerate(["rgb", "rbg", "rrb", "rggb"]):
        write_page(work / f"photos/{index}.png", [word, "rbb"])
    write_page(work / "sign.jpg", ["rbgb"])
    guide = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))

    with ssh_board(tmp_path, monkeypatch):
        put_on_path(tmp_path / "bin", "curl", f'cp {shlex.quote(str(server))}/"${{2##*/}}" .', monkeypatch)
        put_on_path(tmp_path / "bin", "p2o-opt", f'exec {shlex.quote(sys.executable)} -m p2o_opt "$@"', monkeypatch)
        done = subprocess.run(["sh", "-ec", script], cwd=work, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "ok    arm/rec:" in done.stdout and done.stdout.endswith("  rbgb\n")
    models = json.loads((tmp_path / "home/ocr/manifest.json").read_bytes())["models"]
    assert [model["name"] for model in models] == ["det", "rec"] and (work / "ocr/arm/rec/model.tuned.toml").is_file()
    assert (work / "ocr/report.html").is_file() and (work / "sign.answer.png").is_file()
    saved = json.loads((work / "board.json").read_bytes())
    assert (saved["device"], len(saved["results"])) == ("ssh://board", 2)
