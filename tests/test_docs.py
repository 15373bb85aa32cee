"""The manual's commands and snippets work as written, and the packages import one way."""

import ast
import re
import shlex

import pytest
from click.testing import CliRunner

from p2o_opt.cli import main
from p2o_opt.profiles import load_profile
from tests.support import ROOT

PAGES = [
    "docs/commands.md",
    "docs/migrating.md",
    "docs/onnx-files.md",
    "docs/profiles.md",
    "docs/quantization.md",
    "docs/tasks.md",
    "examples/digits/README.md",
]


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(text, {})
        elif text.startswith("# p2o.toml"):
            (tmp_path / "p2o.toml").write_text(text)
        elif language == "toml":
            (tmp_path / "own.toml").write_text(text)
            assert load_profile("own.toml").opset
        for line in text.splitlines() if language == "sh" else ():
            result = CliRunner().invoke(main, shlex.split(line)[1:])
            assert result.exit_code == 0, result.output


def may_import():
    """The architecture's table. Its last column lists folders, or says "all above" and perhaps "but" some."""
    table = {}
    text = (ROOT / "contributing/architecture.md").read_text(encoding="utf-8")
    for folder, cell in re.findall(r"(?m)^\| `(\w+)/` \|[^|]*\|(.*)\|$", text):
        named = set(re.findall(r"\w+", cell))
        table[folder] = set(table) - named if "all above" in cell else named
        assert table[folder] <= set(table) - {folder}
    return table


def test_imports_point_one_way():
    table, common = may_import(), {"errors", "files", "limits", "__version__"}
    for path in (ROOT / "p2o_opt").rglob("*.py"):
        own = path.relative_to(ROOT / "p2o_opt").with_suffix("").parts[0]
        if own in ("__init__", "__main__"):
            continue
        names = []
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names += [".".join(filter(None, [getattr(node, "module", None), each.name])) for each in node.names]
        used = {name.split(".")[1] for name in names if name.startswith("p2o_opt.")}
        assert used <= {own, *(() if own in common else table[own]), *(() if own == "inference" else common)}, path


def test_every_link_leads_somewhere():
    pages = [page for folder in ("", "docs/", "contributing/", "benchmarks/**/") for page in ROOT.glob(f"{folder}*.md")]
    broken = []
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
