"""Label files as Paddle's toolkits and COCO write them, matched to the samples that they name."""

import csv
import filecmp
import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from p2o_opt.data import images
from p2o_opt.data.annotations import IGNORED_PIXEL, PARSERS, LabelContext, coco_objects, coco_people
from p2o_opt.data.samples import Sample, find_samples
from p2o_opt.data.sentences import read_lines
from p2o_opt.errors import InputError
from p2o_opt.files import reads
from p2o_opt.graph.signature import Port
from p2o_opt.inference.photos import PhotoFile
from p2o_opt.limits import MAX_LABEL_BYTES

_SUFFIX = "|".join(re.escape(suffix) for suffix in (*images.SUFFIXES, ".npy", ".npz"))
_SPLIT = re.compile(r"(?<![a-z])(train|val|test|calib)")
_NAME_AND_SEPARATOR = re.compile(rf'.*?(?:{_SUFFIX})"?( *[\t,;]| +|$)', re.IGNORECASE)
_LABEL_FIRST = re.compile(r'("[^"]*"|[^"\t,;]+)([\t,;])([^\t,;]+)')


@dataclass(frozen=True)
class Entry:
    name: str  # of the sample
    value: object  # text from a list, or what JSON holds
    place: str  # for messages


@dataclass(frozen=True)
class Labels:
    by_sample: dict[int, Callable[[], dict[str, Any]]]  # by its index; calling one reads it, in the form of an answer
    warnings: list[str]


def read_labels(path: Path, samples: Sequence[Sample], task: str, names: Sequence[str], classes: int | None) -> Labels:
    """`names` are those of the model's classes, and `classes` is their number, where it is known."""
    if task not in PARSERS:
        raise InputError(f"A model whose task is {task} takes no labels. Name its task with --task, or compare two.")
    reads(path)
    warnings: list[str] = []
    if path.suffix.lower() in (".npy", ".npz"):
        matched = dict(enumerate(_array_entries(path, len(samples))))
    elif samples[0].text:
        matched = _text_entries(path, samples, warnings)
    else:
        entries = _folder_entries(path, samples) if path.is_dir() else _file_entries(path, task, names, warnings)
        matched = _matched(entries, samples, path, warnings)

    def read(sample: Sample, entry: Entry) -> dict[str, Any]:
        try:
            return PARSERS[task](entry.value, LabelContext(sample, path, names, classes))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{entry.place} is not a label for {task}: {error}. Correct it, or --task.") from error

    by_sample = {index: functools.partial(read, samples[index], entry) for index, entry in matched.items()}
    if task == "segmentation":
        _check_masks((label() for label in by_sample.values()), path)
    return Labels(dict(by_sample), warnings)


def _check_masks(labels: Iterator[dict[str, Any]], path: Path) -> None:
    """One mask may be all background and ignored pixels. If all are, 255 was meant for the objects."""
    present: set[int] = set()
    for label in labels:
        present |= {entry["id"] for entry in label["classes"]}
        if present - {0, IGNORED_PIXEL}:
            return
    if IGNORED_PIXEL in present:
        raise InputError(f"The masks of {path} have only 0 and 255, which marks pixels to ignore. Write objects as 1.")


def _file_entries(path: Path, task: str, names: Sequence[str], warnings: list[str]) -> list[Entry]:
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(f"{path} is larger than a label file may be ({MAX_LABEL_BYTES:,} bytes). Give a part of it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".jsonl" or (task == "table" and path.suffix.lower() != ".json" and text[:1] == "{"):
            rows = msgspec.json.Decoder(dict[str, Any]).decode_lines(text)
            return [Entry(str(row.get("filename")), row, f"Row {n} of {path}") for n, row in enumerate(rows, 1)]
        if path.suffix.lower() != ".json":
            return list(_list_entries(text, path, warnings))
        table = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        if "images" not in table:
            values = {name: msgspec.json.decode(value) for name, value in table.items()}
        elif task == "detection":
            values = dict(coco_objects(text, names, warnings))
        elif task in ("keypoints", "pose"):
            values = dict(coco_people(text))
        else:
            raise InputError(f"{path} has COCO's boxes, but the model's task is {task}. Give its labels, or --task.")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is neither COCO JSON nor a JSON object of labels by file name: {error}.") from error
    return [Entry(name, value, f"The entry {name!r} of {path}") for name, value in values.items()]


def _list_entries(text: str, path: Path, warnings: list[str]) -> Iterator[Entry]:
    """A line is a file's name, a tab or a space, and the label as it is. Only a spreadsheet's rows have quoting."""
    skipped = []
    for number, line in enumerate(text.split("\n"), start=1):
        start = _NAME_AND_SEPARATOR.match(line)
        if start and not start[1] and (swapped := _LABEL_FIRST.fullmatch(line)):
            line = swapped[3] + swapped[2] + swapped[1]
            start = _NAME_AND_SEPARATOR.match(line)
        if start is None:
            skipped += [number] if line.strip(" \t,;") else []
            continue
        name, separator, value = line[: start.start(1)], start[1][-1:], line[start.end() :].split("\t")[0]
        if separator in (",", ";") or line.startswith('"'):
            try:
                name, value, *more = [*next(csv.reader([line], delimiter=separator or ",", skipinitialspace=True)), ""]
            except csv.Error as error:
                raise InputError(f"Line {number} of {path} is not a row of CSV: {error}. Use tabs.") from error
            if separator != "\t" and any(more):
                raise InputError(f"Line {number} of {path} has more than a name and a label. Use tabs, or quotes.")
        yield Entry(name.strip(), value.strip(), f"Line {number} of {path}")
    if skipped:
        warnings.append(f"{len(skipped)} lines of {path} name no file and are left out, such as line {skipped[0]}.")


def _folder_entries(folder: Path, samples: Sequence[Sample]) -> list[Entry]:
    """A sample's mask has its name, but for the suffix."""
    suffixes = defaultdict(set)
    for sample in samples:
        if sample.path and not sample.path.resolve().is_relative_to(folder.resolve()):
            suffixes[sample.path.stem].add(sample.path.suffix)
    return [
        Entry(str(mask.relative_to(folder).with_suffix(suffix)), mask.absolute(), f"The mask {mask}")
        for mask in sorted(folder.rglob("*.[pP][nN][gG]"))
        for suffix in suffixes[mask.stem]
    ]


def _text_entries(path: Path, samples: Sequence[Sample], warnings: list[str]) -> dict[int, Entry]:
    """A line is a text, a tab and its label, as PaddleNLP lists them."""
    entries: dict[str, Entry] = {}
    for number, text, label in read_lines(path):
        if label and entries.setdefault(text, Entry(text, label, f"Line {number} of {path}")).value != label:
            raise InputError(f"Line {number} of {path} gives its text a second, different label. Remove one.")
    matched = {index: entries[sample.text] for index, sample in enumerate(samples) if sample.text in entries}
    if not matched:
        raise InputError(f"{path} labels none of the texts. A line should be a text, a tab and its label.")
    if len(matched) < len(samples):
        warnings.append(f"{len(samples) - len(matched)} texts have no label and are left out.")
    return matched


def _array_entries(path: Path, count: int) -> list[Entry]:
    """Class numbers, in the order of the samples."""
    try:
        labels = np.concatenate([row()["label"] for row in find_samples(path, [Port("label", "int64", [None])])])
    except InputError as error:
        raise InputError(f"{path} has no vector `label` of whole numbers. Save the classes under that name.") from error
    if labels.size != count:
        raise InputError(f"{path} has {labels.size} labels for {count} samples. Give one class number for each.")
    return [Entry("", label, f"Row {row} of {path}") for row, label in enumerate(labels.reshape(-1).tolist())]


def _matched(entries: Sequence[Entry], samples: Sequence[Sample], path: Path, warnings: list[str]) -> dict[int, Entry]:
    """A sample's entry is the one that is the longest ending of its path, or else the only one with its file name."""
    by_name: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        earlier = by_name.setdefault(_parts(entry.name), entry)
        if earlier.value != entry.value:
            raise InputError(f"{entry.place} gives {entry.name} a second, different label. Remove one.")
    if paged := next((each for each in samples if isinstance(each.origin, PhotoFile)), None):
        raise InputError(f"{paged.path} has several pages, but a label is for one photo. Save each page as a file.")
    paths = [_parts(str(sample.path.absolute())) if sample.path else () for sample in samples]
    namesakes = Counter(parts[-1:] for parts in paths)
    entry_namesakes = Counter(parts[-1:] for parts in by_name)
    unique = {parts[-1:]: parts for parts in by_name if namesakes[parts[-1:]] == entry_namesakes[parts[-1:]] == 1}

    owners: dict[tuple[str, ...], int] = {}
    moved = []
    for index, parts in enumerate(paths):
        name = next((parts[start:] for start in range(len(parts)) if parts[start:] in by_name), None)
        if name is None and parts[-1:] in unique:
            name = unique[parts[-1:]]
            if _is_another_file(by_name[name].name, samples[index], path):
                raise InputError(
                    f"{by_name[name].place} labels {by_name[name].name}, which is not {samples[index]}. Give the "
                    "labels of the folder that --data names."
                )
            moved.append(f"{by_name[name].name} for {samples[index]}")
        if name is not None and owners.setdefault(name, index) != index:
            raise InputError(
                f"{by_name[name].place} could mean {samples[owners[name]]} or {samples[index]}. Name its folder too."
            )
    if not owners:
        example = f"It names {entries[0].name!r}" if entries else "A line should be a file's name, a tab and its label"
        raise InputError(f"{path} labels none of the samples, such as {samples[0]}. {example}. Check --data.")
    if all(entry.value == "" for entry in entries):
        raise InputError(f"{path} has only names. A line should be a file's name, a tab and its label.")
    if moved:
        warnings.append(f"{len(moved)} labels name another folder and are matched by file name, such as {moved[0]}.")
    if missing := [entry for name, entry in by_name.items() if name not in owners]:
        warnings.append(f"{len(missing)} labels have no sample, such as {missing[0].name}.")
    matched = {index: by_name[name] for name, index in owners.items()}
    masks = {_parts(str(entry.value))[-1:] for entry in matched.values() if isinstance(entry.value, str | Path)}
    if bare := [samples[i] for i, parts in enumerate(paths) if i not in matched and parts[-1:] not in masks]:
        warnings.append(f"{len(bare)} samples have no label and are left out, such as {bare[0]}.")
    return matched


def _is_another_file(name: str, sample: Sample, labels: Path) -> bool:
    """Whether a label's file is there and differs from its namesake; or else lies in another split of the data."""
    assert sample.path is not None
    for root in (labels.parent, Path(), *sample.path.absolute().parents):
        if (file := root.joinpath(*_parts(name))).is_file():
            return not filecmp.cmp(file, sample.path, shallow=False)
    theirs, ours = (
        set(_SPLIT.findall(" ".join(parts[-3:-1]).lower())) for parts in (_parts(name), _parts(str(sample.path)))
    )
    return bool(theirs and ours and theirs.isdisjoint(ours))


def _parts(name: str) -> tuple[str, ...]:
    """The same for a path from Windows, and for accents as macOS stores them."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).parts
