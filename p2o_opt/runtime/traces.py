"""A benchmark's layers in the Trace Event Format, which Perfetto and chrome://tracing show."""

import itertools
from collections.abc import Sequence
from typing import Any

import msgspec

from p2o_opt.runtime.results import Result


def as_trace(results: Sequence[Result]) -> bytes:
    """A track for each row, with its layers end to end in the order in which they ran. Times are in microseconds."""
    events: list[dict[str, Any]] = []
    for row, result in enumerate(results, 1):
        track = {"pid": row, "tid": row}
        events.append({"ph": "M", "name": "process_name", **track, "args": {"name": result.label}})
        lengths = [round(1000 * layer.ms) for layer in result.layers]
        for layer, start, length in zip(result.layers, itertools.accumulate(lengths, initial=0), lengths, strict=False):
            about = {"name": layer.name, "cat": layer.op, "args": {"op": layer.op, "provider": layer.provider}}
            events.append({"ph": "X", "ts": start, "dur": length, **track, **about})
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"})
