"""What this machine's CPU can do."""

from __future__ import annotations

import platform
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")


def has_fp16_cores() -> bool:
    """Whether onnxruntime has fp16 kernels here: on 64-bit ARM with fp16 arithmetic, but in no build for Apple.

    Only Linux and Android list the arithmetic. Every CPU that Windows on ARM supports has it.
    """
    if platform.machine().lower() not in ("aarch64", "arm64") or platform.system() in ("Darwin", "iOS", "iPadOS"):
        return False
    return not _CPUINFO.exists() or b"asimdhp" in _CPUINFO.read_bytes().split()
