"""What this machine's CPU can do."""

from __future__ import annotations

import platform
from pathlib import Path

_CPUINFO = Path("/proc/cpuinfo")


def has_fp16_cores() -> bool:
    """Whether it is a 64-bit ARM CPU with fp16 arithmetic. Only Linux and Android list that; others are taken to."""
    if platform.machine().lower() not in ("aarch64", "arm64"):
        return False
    return not _CPUINFO.exists() or b"asimdhp" in _CPUINFO.read_bytes().split()
