"""Bad files. Each function writes one in the current folder, and returns the command line that must refuse it."""

import functools
from pathlib import Path

from tests.support import CASES

LEGACY, PIR = CASES / "ops/legacy_batch_norm_nchw", CASES / "ops/pir_batch_norm_nchw"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n"
BAD = {}  # by name: the function, and a pattern that the message must match


def bad(message, **variants):
    """Register the function, or each variant of it with its argument."""

    def register(write):
        for name, argument in variants.items():
            BAD[f"{write.__name__}-{name}"] = functools.partial(write, argument), message
        if not variants:
            BAD[write.__name__] = write, message
        return write

    return register


def written(name, data):
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def sparse(name, size):
    with Path(name).open("wb") as file:
        file.truncate(size)
    return name
