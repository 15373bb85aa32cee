"""Lists of names, as editors and spreadsheets save them: a recognizer's dictionary, and the names of classes."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from p2o_opt.errors import InputError
from p2o_opt.files import read_text

_DELIMITERS = "\t;,"
_NUMBER = r"\d{1,9}"


def same_name(name: str) -> str:
    """One form for accents, which macOS stores apart from their letters, and for spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def read_dictionary(path: Path) -> tuple[str, ...]:
    """One entry a line. A line of spaces is the space; after anything else, spaces are an editor's."""
    lines = read_text(path).rstrip("\n").split("\n")
    if lines == [""]:
        raise InputError(f"The dictionary {path} is empty. Give the one that the model was trained with.")
    if len(lines) > 1 and lines[0][-1:] in tuple(";,") and all(line.endswith(lines[0][-1]) for line in lines):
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
    """Lines above the numbered ones are a title or a header. Numbers that are not 0, 1, 2... belong to the names."""
    for delimiter in (*_DELIMITERS, ""):
        rows = [_cells(line, delimiter) if delimiter else re.split(r"[\s,;:]+", line, maxsplit=1) for line in lines]
        for column in (0, 1) if delimiter else (0,):
            numbered = [len(row) == 2 and bool(re.fullmatch(_NUMBER, row[column])) for row in rows]
            start = numbered.index(True) if any(numbered) else len(rows)
            if not all(numbered[start:]) or len(rows) - start < (2 if start else 1):
                continue
            names = {int(row[column]): row[1 - column] for row in rows[start:]}
            if sorted(names) == list(range(len(rows) - start)):
                return [names[number] for number in sorted(names)]
            if delimiter:
                raise InputError(
                    f"The numbers in {path} are not 0 to {len(rows) - start - 1}, once each. Correct them."
                )
    return None


def _plain(lines: Sequence[str], path: Path) -> list[str]:
    """Commas may be part of a name, as in ImageNet's."""
    for delimiter in _DELIMITERS:
        if all(line.endswith(delimiter) for line in lines):
            lines = [line.rstrip(delimiter) for line in lines]
    if len(lines) > 1 and any(all(len(_cells(line, each)) > 1 for line in lines) for each in "\t;"):
        raise InputError(f"{path} has several columns. Keep only the names, or the names and their numbers from 0.")
    return [unquoted(line) for line in lines]
