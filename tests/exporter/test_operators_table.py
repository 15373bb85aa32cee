"""The registry is whole, and the documented table is current."""

from p2o_opt.exporter.registry import LOWERINGS, TRANSLATIONS
from p2o_opt.exporter.unfuse import PLAIN
from scripts.operators_table import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run python scripts/operators_table.py"


def test_every_legacy_operator_has_a_lowering():
    assert {translation.type for translation in TRANSLATIONS.values()} <= {*LOWERINGS, *PLAIN}
