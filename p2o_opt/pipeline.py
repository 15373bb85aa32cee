"""Provisional: conversion alone."""

from pathlib import Path
from typing import Any

from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.locate import locate
from p2o_opt.exporter.read import read_program
from p2o_opt.graph.model import save


def export(model: Any, output: Any, *, opset: int | None = None, **_: Any) -> None:
    with locate(Path(model)) as files:
        save(convert(read_program(files).pruned(), opset)[0], Path(output))
