"""The C++ example that every bundle carries."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.runtime.tensor_file import write_tensors

FOLDER, GOLDEN = "cpp", "golden.tensors"
_SOURCES = Path(__file__).with_name("cpp")


def add_sources(bundle: Path) -> None:
    (bundle / FOLDER).mkdir()
    for source in _SOURCES.iterdir():
        shutil.copyfile(source, bundle / FOLDER / source.name)


def add_golden(folder: Path, feed: Feed, outputs: Mapping[str, np.ndarray], tolerances: Sequence[float | None]) -> None:
    """Write a model's golden sample beside it, in the form that the example reads. Outputs are in the model's order."""
    write_tensors(folder / GOLDEN, [feed], outputs, tolerances)
