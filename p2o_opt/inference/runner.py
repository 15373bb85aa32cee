"""A bundle's command line, which its run.py starts."""

from __future__ import annotations

import argparse
import io
import json
import sys
import unicodedata
from pathlib import Path

from .bundle import Bundle, NoFp16, variant_of, variants_of
from .providers import CPU, ort

_ABOUT = """With photos, print each one's answer; that needs Python 3.8, numpy, onnxruntime and OpenCV.
With none, check that the models give their golden outputs here; that needs Python 3.7, numpy and onnxruntime."""
_JOINERS = "\u200c\u200d"


def main(folder: Path) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a board's console may know only ASCII
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    if arguments.text and (arguments.photos or arguments.draw):
        parser.error("--text goes with no photos and no --draw")
    if not (arguments.photos or arguments.text) and (arguments.draw or arguments.json):
        parser.error("--draw and --json need photos")
    try:
        bundle = Bundle(folder, arguments.provider, dict(arguments.provider_option), arguments.threads, arguments.ort)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        sys.exit("FAIL  manifest.json is missing or has changed; copy the bundle again")
    try:
        variants = [variant for profile in arguments.profile for variant in variants_of(bundle.manifest, profile)]
    except ValueError as error:
        parser.error(str(error))
    if arguments.model not in (None, *(model["name"] for model in bundle.models)):
        parser.error(f"the bundle has no model {arguments.model!r}")
    if not (arguments.photos or arguments.text):
        return _check(bundle, variants or bundle.variants, arguments.model)
    try:
        return (_answer_texts if arguments.text else _answer)(bundle, arguments)
    except ImportError as error:
        sys.exit(f"FAIL  photos need Python 3.8 and OpenCV ({error}); pip install opencv-python-headless")
    except Exception as error:  # onnxruntime's errors share no base class
        sys.exit(_printable(f"FAIL  {error}"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=_ABOUT)
    parser.add_argument("photos", nargs="*", type=Path, metavar="PHOTO", help="an image file, or a folder of them")
    parser.add_argument("--text", action="append", default=[], help="for a model that has a tokenizer")
    parser.add_argument("--profile", action="append", default=[], help="default: all; for photos, the first that loads")
    parser.add_argument("--model", help="one model of several, by its name")
    parser.add_argument("--provider", default=CPU, help="an execution provider, built in or a plugin")
    parser.add_argument("--provider-option", action="append", default=[], type=_pair, metavar="KEY=VALUE")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--ort", action="store_true", help="run the .ort files")
    parser.add_argument("--json", action="store_true", help="print the answers as one JSON object")
    parser.add_argument("--draw", type=Path, metavar="FOLDER|FILE", help="draw each answer on its photo")
    return parser


def _pair(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def _check(bundle: Bundle, variants: list[str], name: str | None) -> int:
    print(f"onnxruntime {ort.__version__}, {bundle.provider}")
    passed = failed = 0
    for model in bundle.models:
        if variant_of(model["file"]) not in variants or name not in (None, model["name"]):
            continue
        label = model["file"].rpartition("/")[0]
        try:
            print(_printable(f"ok    {label}: {bundle.check(model)}"))
            passed += 1
        except NoFp16 as error:
            print(_printable(f"skip  {label}: {error}"))
        except Exception as error:  # onnxruntime's errors share no base class
            print(_printable(f"FAIL  {label}: {error}"))
            failed += 1
    _warn(bundle.notes)
    if not (passed or failed):
        print("FAIL  no model runs on this CPU; package an int8 or a float one too")
    return 0 if passed and not failed else 1


def _answer(bundle: Bundle, arguments: argparse.Namespace) -> int:
    from . import answers
    from .album import outcomes, threads_of_a_model
    from .photos import find_photos

    photos, warnings = find_photos(arguments.photos)
    drawings = answers.drawing_paths(photos, arguments.draw) if arguments.draw else []
    bundle.threads = threads_of_a_model(len(photos), arguments.threads)
    model = bundle.reader(arguments.profile[0] if arguments.profile else None, arguments.model)
    warnings = bundle.notes + warnings
    _warn(warnings)
    results, failures = [], []
    for index, (photo, answer, drawing, error) in enumerate(outcomes(model, photos, drawings, arguments.threads)):
        if answer is None:
            failures.append({"photo": str(photo.path), "error": f"{photo}: {error}"})
            print(_printable(f"FAIL  {photo}: {error}"), file=sys.stderr)
            continue
        if drawings:
            drawings[index].parent.mkdir(parents=True, exist_ok=True)
            drawings[index].write_bytes(drawing)
        if arguments.json:
            drawn = str(drawings[index]) if drawings else None
            results.append({"photo": str(photo.path), "answer": dict(answer), "drawing": drawn, "page": photo.page})
        else:
            lines = [f"{photo}:"] if len(photos) > 1 else []
            print("\n".join(map(_printable, lines + answers.describe(model.task, answer).split("\n"))), flush=True)
    if arguments.json:
        report = {"task": model.task, "results": results, "warnings": warnings, "version": 1, "failures": failures}
        print(json.dumps(report))
    return 1 if failures else 0


def _answer_texts(bundle: Bundle, arguments: argparse.Namespace) -> int:
    from .answers import describe

    model = bundle.reader(arguments.profile[0] if arguments.profile else None, arguments.model)
    _warn(bundle.notes)
    results = [{"text": text, "answer": answer} for text, answer in zip(arguments.text, model(text=arguments.text))]
    if arguments.json:
        print(
            json.dumps({"task": model.task, "results": results, "warnings": bundle.notes, "version": 1, "failures": []})
        )
    for result in () if arguments.json else results:
        print("\n".join(map(_printable, describe(model.task, result["answer"]).split("\n"))))
    return 0


def _warn(notes: list[str]) -> None:
    for note in notes:
        print(_printable(f"Warning: {note}"), file=sys.stderr)


def _printable(text: str) -> str:
    """A model's text must not steer the console. Wide spaces and Persian's joiners are part of ordinary text."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" or char in _JOINERS else ascii(char)[1:-1]
        for char in text
    )
