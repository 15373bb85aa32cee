"""A text file of samples for a model that has a tokenizer: a text on each line, and after a tab perhaps its label."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from p2o_opt.data.names import same_name, unquoted
from p2o_opt.errors import InputError
from p2o_opt.files import read_text, reads
from p2o_opt.graph.signature import Port
from p2o_opt.inference.tokens import Tokenizer
from p2o_opt.limits import MAX_LABEL_BYTES

SUFFIXES = (".txt", ".tsv")


class Line(NamedTuple):
    number: int
    text: str
    label: str


def read_lines(path: Path) -> Iterator[Line]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        text, label, *_ = (same_name(unquoted(cell.strip())) for cell in [*line.split("\t"), ""])
        if text:
            yield Line(number, text, label)


def read_tokenizer(path: Path) -> str:
    """A multilingual one is larger than other settings may be."""
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(f"{path} is larger than a tokenizer may be ({MAX_LABEL_BYTES:,} bytes). Check the path.")
    reads(path)
    return path.read_text(encoding="utf-8-sig", errors="replace")


def tokenizer_for(source: str, ports: Sequence[Port]) -> Tokenizer:
    try:
        return Tokenizer(source, ports)
    except ValueError as error:
        raise InputError(f"The model cannot be given text: {error}. Check --tokenizer.") from error
