"""Lists of names, as editors and spreadsheets save them: a recognizer's dictionary, and the names of classes."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from p2o_opt.errors import InputError
from p2o_opt.files import read_text

_DELIMITERS = "\t;,"
_NUMBER = r"\d{1,9}(?:\.0+)?"
_NUMBERED = rf"({_NUMBER})[.)]?[\s:]+(.+)"


def same_name(name: str) -> str:
    """One form for accents, which macOS stores apart from their letters, and for spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def read_dictionary(path: Path) -> tuple[str, ...]:
    """One entry a line. A line of spaces is the space; after anything else, spaces are an editor's."""
    lines = read_text(path).rstrip("\n").split("\n")
    if lines == [""]:
        raise InputError(f"The dictionary {path} is empty. Give the one that the model was trained with.")
    while len(lines) > 1 and any(all(line[1:].endswith(each) for line in lines) for each in ";,"):
        lines = [line[:-1] for line in lines]  # a spreadsheet's empty column
    return tuple(unquoted(line.rstrip(" \t") or line[:1].strip("\t")) for line in lines)


def unquoted(cell: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")+)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name a line, as PaddleDetection lists them; or each beside its number, as PaddleClas and spreadsheets do."""
    lines = [line.strip() for line in read_text(path).split("\n") if re.search(rf'[^\s"{_DELIMITERS}]', line)]
    if not lines:
        raise InputError(f"{path} is empty. Give the names of the classes, one a line.")
    try:
        names = _by_number(lines, path) or _plain(lines, path)
    except csv.Error as error:
        raise InputError(f"{path} is not a list of names: {error}. Give them one a line.") from error
    return tuple(map(same_name, names))


def _cells(line: str, delimiter: str) -> list[str]:
    return [
        cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if cell.strip()
    ]


def _by_number(lines: Sequence[str], path: Path) -> list[str] | None:
    """From a table that has a column of numbers. Lines above them are a title or a header."""
    problem = ""
    for delimiter, column in itertools.product(_DELIMITERS, (0, 1)):
        rows = [_cells(line, delimiter) for line in lines]
        numbered = [len(row) > 1 and bool(re.fullmatch(_NUMBER, row[column])) for row in rows]
        if 2 * sum(numbered) <= len(rows) and not (len(rows) > 2 and all(numbered[-2:])):
            continue
        rows = rows[numbered.index(True) :]
        if not all(numbered[-len(rows) :]) or any(len(row) > 2 for row in rows):
            problem = f"{path} has more than names and their numbers. Keep those two columns, and no footer."
        elif names := _in_order([(row[column], row[1 - column]) for row in rows]):
            return names
        else:
            problem = f"The numbers in {path} are not 0 to {len(rows) - 1}, once each. Correct them."
    if problem:
        raise InputError(problem)
    matches = itertools.dropwhile(lambda match: not match, (re.fullmatch(_NUMBERED, line) for line in lines))
    pairs = [(match[1], match[2]) if match else ("-1", "") for match in matches]
    return _in_order(pairs) if len(pairs) in (len(lines), len(lines) - 1) else None


def _in_order(pairs: Sequence[tuple[str, str]]) -> list[str] | None:
    """None unless the numbers are 0, 1, 2 and so on. After a space, others may well be part of the names."""
    names = {int(float(number)): name for number, name in pairs}
    return [names[number] for number in sorted(names)] if sorted(names) == list(range(len(pairs))) else None


def _plain(lines: Sequence[str], path: Path) -> list[str]:
    """Commas may be part of a name, as in ImageNet's."""
    if any(re.fullmatch(f"{_NUMBER}[{_DELIMITERS}]+", line) for line in lines):
        raise InputError(f"{path} has a number without a name. Give each class one.")
    for delimiter in _DELIMITERS:
        if all(line.endswith(delimiter) for line in lines[:-1] or lines):
            lines = [line.rstrip(delimiter) for line in lines]
    if len(lines) > 1 and any(all(len(_cells(line, each)) > 1 for line in lines) for each in "\t;"):
        raise InputError(f"{path} has several columns. Keep only the names, or the names and their numbers from 0.")
    return [unquoted(line) for line in lines]
