import json
from pathlib import Path

import pytest

import p2o_opt
from tests.released.surface import surface
from tests.support import DIGITS


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def test_all_that_was_released_is_still_there(release):
    assert sorted(set(json.loads(release.read_text(encoding="utf-8"))) - set(surface())) == []


@pytest.mark.parametrize("command", ["export", "inspect", "verify", "package"])
def test_a_misspelt_keyword_is_an_error(command, tmp_path):
    output = [] if command == "inspect" else [tmp_path / "out"]
    with pytest.raises(TypeError, match="input_shape"):
        getattr(p2o_opt, command)(DIGITS / "model", *output, input_shape={})
