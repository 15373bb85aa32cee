"""Mutated files are read or refused, and raise nothing else.

For a longer run, over all recorded cases: python -m tests.hostile.test_fuzz FIRST_SEED SECONDS
"""

import contextlib
import copy
import gzip
import io
import json
import random
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image

import p2o_opt
from p2o_opt.data.config import Preprocessing, read_config
from p2o_opt.data.samples import find_samples
from p2o_opt.deploy.archive import pack
from p2o_opt.deploy.bundle import file_entry, seal, verify_bundle
from p2o_opt.exporter.framework import ProgramDesc
from p2o_opt.files import os_errors
from p2o_opt.graph.model import save
from p2o_opt.graph.signature import Port
from p2o_opt.inference.steps import Decode, Stretch
from p2o_opt.workflow.load import load
from p2o_opt.workflow.options import ModelOptions
from tests.data.test_samples import CLASSIFIER, DETECTOR, OCR, SEGMENTER
from tests.hostile.files import model_tar, png
from tests.hostile.registry import PIR
from tests.support import CASES, cases

INTEGERS = [0, 1, 2, 3, -1, -2, 7, 100, 2**15, 10**6, 10**9, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e30]
ODDITIES = [None, True, "", "x", [], {}, [[]], 2**64, *INTEGERS, *FLOATS]
IMAGE = [Port("x", "float32", [None, 3, None, None])]
SEEDS = ["ops/*while_array_stack", "ops/legacy_while_nested", "ops/*_batch_norm_nchw", "quant/fake_ptq_channel"]


def of_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        place = chance.randrange(min(len(data), chance.choice([160, len(data)])) or 1)
        data[place : place + chance.choice([1, 1, 1, 1, 0, 4])] = bytes(
            [chance.choice([0, 255, chance.randrange(256)])]
        )
    return bytes(data)


def of_tree(tree, chance):
    """JSON or YAML with one item dropped, replaced by its like, or replaced by anything."""
    places, stack = [], [tree]
    while stack:
        holder = stack.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            if key not in ("OA", "TT") or chance.random() < 0.2:  # most of a program, and the least read
                places.append((holder, key))
                stack += [holder[key]] if isinstance(holder[key], dict | list) else []
    numbers = [(holder, key) for holder, key in places if type(holder[key]) in (int, float)]
    holder, key = chance.choice(numbers if numbers and chance.random() < 0.6 else places)
    like = [other[name] for other, name in places if type(other[name]) is type(holder[key])]
    pool = chance.choice([like, ODDITIES, {int: INTEGERS, float: FLOATS}.get(type(holder[key]), like), None])
    if pool is None:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(chance.choice(pool))
    return tree


def of_message(top, chance):
    """A protobuf message with one field cleared, one item dropped or repeated, or one value replaced."""
    places, stack = [], [top]
    while stack:
        message = stack.pop()
        for field, value in message.ListFields():
            items = list(value) if field.is_repeated else [value]
            places += [(message, field, index, item) for index, item in enumerate(items)]
            stack += items if field.message_type else []
    message, field, index, item = chance.choice(places)
    like = [other for _, kind, _, other in places if kind is field]
    new = chance.choice({int: INTEGERS, float: [*FLOATS, np.inf, np.nan], bool: [not item]}.get(type(item), like))
    with contextlib.suppress(ValueError, TypeError):  # out of the field's range
        if chance.random() < 0.15 or (field.message_type and not field.is_repeated):
            message.ClearField(field.name)
        elif not field.is_repeated:
            setattr(message, field.name, new)
        elif field.message_type or chance.random() < 0.3:
            items = getattr(message, field.name)
            items.append(new) if chance.random() < 0.5 else items.pop(index)
        else:
            getattr(message, field.name)[index] = new
    return top.SerializeToString()


def loaded(path, **options):
    return load(path, ModelOptions(**options)).model


def replaced(path, data):
    path.unlink(missing_ok=True)  # the old one may still be mapped
    path.write_bytes(data)
    return path


def program(folder, chance, seeds):
    case = chance.choice(seeds)
    shutil.copytree(case, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npz"))
    path = next(path for path in (folder / "model.json", folder / "model.pdmodel") if path.exists())
    data = path.read_bytes()
    if chance.random() < 0.15:
        data = of_bytes(data, chance)
    elif path.suffix == ".json":
        data = json.dumps(of_tree(json.loads(data), chance)).encode()
    else:
        data = of_message(ProgramDesc.FromString(data), chance)
    loaded(replaced(path, data), cut_nms="nms" in case.name and chance.random() < 0.3)


def weights(folder, chance, seeds):
    case = chance.choice([case for case in seeds if (case / "model.pdiparams").exists()])
    shutil.copytree(case, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npz"))
    loaded(replaced(folder / "model.pdiparams", of_bytes((case / "model.pdiparams").read_bytes(), chance)))


def onnx_file(folder, chance, seeds):
    data = save(loaded(chance.choice(seeds)), folder / "a.onnx")[0].read_bytes()
    data = of_bytes(data, chance) if chance.random() < 0.2 else of_message(onnx.load_from_string(data), chance)
    save(loaded(replaced(folder / "a.onnx", data)), folder / "b.onnx")


def archive(folder, chance, seeds):
    data = chance.choice([lambda tar: tar, gzip.compress])(model_tar(PIR))
    loaded(replaced(folder / "a.tar", of_bytes(data, chance)))


def bundle(folder, chance, seeds):
    (home := folder / "bundle").mkdir()
    files = {"run.py": {"sha256": file_entry(replaced(home / "run.py", b"pass")).sha256, "bytes": 4}}
    manifest = {"format": "p2o-opt-bundle", "version": 1, "tools": {"onnx": "1"}, "models": [], "files": files}
    replaced(home / "manifest.json", json.dumps(of_tree(manifest, chance)).encode())
    seal(home)
    pack(home, path := folder / chance.choice(["a.zip", "a.zip", "a.tar", "a.tgz"]))
    verify_bundle(replaced(path, of_bytes(path.read_bytes(), chance)) if chance.random() < 0.8 else path)


def sample(folder, chance, seeds):
    suffix, stream = chance.choice(["npy", "npz", "png", "jpeg", "bmp", "tiff", "webp", "ppm"]), io.BytesIO()
    if suffix.startswith("np"):
        (np.save if suffix == "npy" else np.savez)(stream, np.ones((2, 3, 2, 2), "float32"))
    else:
        Image.new("RGB", (6, 4), "teal").save(stream, suffix)
    path = replaced(folder / f"a.{suffix}", of_bytes(stream.getvalue(), chance))
    find_samples(path, IMAGE, Preprocessing.of([Decode(), Stretch((4, 4))]))[0]()


def settings(folder, chance, seeds):
    table = of_tree(yaml.safe_load(chance.choice([OCR, DETECTOR, SEGMENTER, CLASSIFIER])), chance)
    replaced(folder / "inference.yml", yaml.safe_dump(table).encode())
    find_samples(replaced(folder / "a.png", png(8, 8)), IMAGE, read_config(folder).preprocessing)[0]()


TARGETS = {program: 200, weights: 20, onnx_file: 60, archive: 20, bundle: 50, sample: 100, settings: 50}  # rounds


def is_read(target, seed, seeds):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.suppress(p2o_opt.Error):
        with os_errors():
            target(Path(folder), random.Random(seed), seeds)
        return True
    return False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_a_mutated_file_is_read_or_refused(target):
    seeds = sorted(case for pattern in SEEDS for case in CASES.glob(pattern))
    read = sum(is_read(target, seed, seeds) for seed in range(TARGETS[target]))
    assert 0 < read < TARGETS[target]


if __name__ == "__main__":
    seed, end, every = int(sys.argv[1]), time.process_time() + float(sys.argv[2]), cases()
    while time.process_time() < end:
        seed += 1
        (chosen,) = random.Random(-seed).choices(list(TARGETS), list(TARGETS.values()))
        try:
            is_read(chosen, seed, every)
        except Exception:
            print(chosen.__name__, seed, traceback.format_exc())
