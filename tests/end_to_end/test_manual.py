"""The snippets of docs/apps.md, as written. Those in C++ are tested with the bundle's program."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from p2o_opt.cli import main
from tests.support import ROOT

WEB = os.environ.get("ONNXRUNTIME_WEB")
PAGE = """<script src="ort.wasm.min.js"></script><img src="examples/digits/seven.png"><canvas id="canvas"></canvas>"""
DRAW = """const image = document.images[0];
[canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
canvas.getContext("2d").drawImage(image, 0, 0);
"""


def snippets(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/apps.md").read_text(encoding="utf-8"), re.DOTALL)


def export_as_the_manual_does(folder, monkeypatch):
    (folder / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(folder)
    result = CliRunner().invoke(main, shlex.split(snippets("sh")[0])[1:])
    assert result.exit_code == 0, result.output


def test_python(tmp_path, monkeypatch, capsys):
    export_as_the_manual_does(tmp_path, monkeypatch)
    exec(snippets("python")[0], {})
    assert capsys.readouterr().out == "7\n"


@pytest.mark.skipif(not (WEB and shutil.which("chromium")), reason="needs chromium and ONNXRUNTIME_WEB")
def test_javascript(tmp_path, monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    export_as_the_manual_does(tmp_path, monkeypatch)
    (tmp_path / "index.html").write_text(PAGE)

    def serve(route):
        name = route.request.url.removeprefix("http://localhost/")
        kind = "text/javascript" if name.endswith("js") else None
        route.fulfill(path=Path(WEB, "dist", name) if name.startswith("ort") else tmp_path / name, content_type=kind)

    with playwright.sync_playwright() as driver:
        page, printed = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.route("**/*", serve)
        page.on("console", lambda message: printed.append(message.text))
        page.goto("http://localhost/index.html")
        page.evaluate(f"async () => {{ {DRAW}{snippets('js')[0]} }}")
    assert printed[-1] == "7"
