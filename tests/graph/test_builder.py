"""`g.Op(...)` is resolved at run time, so mypy cannot see a misspelling. This reads every such call in the source."""

import ast
from collections import defaultdict

import onnx

from tests.support import ROOT


def test_every_call_names_an_operator_and_its_own_keywords():
    keywords = defaultdict(lambda: {"outputs", None})  # None stands for **attributes
    for schema in onnx.defs.get_all_schemas_with_history():
        keywords[schema.name] |= {*schema.attributes, *(formal.name for formal in schema.inputs)}
    calls = [
        (f"{path.name}:{node.lineno}", node.func.attr, {keyword.arg for keyword in node.keywords})
        for path in (ROOT / "p2o_opt").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr[0].isupper()
        if ast.unparse(node.func.value) in ("g", "self.g")
    ]
    assert len(calls) > 1000
    assert [call for call in calls if call[1] not in keywords or not call[2] <= keywords[call[1]]] == []
