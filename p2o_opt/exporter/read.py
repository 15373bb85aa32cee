"""A model's files to a Program with its weights."""

import msgspec
from google.protobuf.message import DecodeError

import p2o_opt.exporter.ops  # noqa: F401 (the readers need the registry filled)
from p2o_opt.errors import InputError
from p2o_opt.exporter import legacy, pir, weights
from p2o_opt.exporter.locate import ModelFiles
from p2o_opt.exporter.program import MALFORMED, Program
from p2o_opt.exporter.unfuse import unfuse
from p2o_opt.files import unreadable
from p2o_opt.limits import MAX_PROGRAM_BYTES


def read_program(files: ModelFiles, synthetic_weights: bool = False) -> Program:
    """With `synthetic_weights`, a program that comes with none gets stand-ins, so that it can be inspected."""
    path = files.program
    if path.stat().st_size > MAX_PROGRAM_BYTES:
        raise InputError(
            f"{path} is larger than a Paddle program may be ({MAX_PROGRAM_BYTES:,} bytes). Check the path."
        )
    try:
        program = (pir if path.suffix.lower() == ".json" else legacy).read(path.read_bytes())
        _check_ends(program)
        unfuse(program.main)
    except (*MALFORMED, DecodeError, msgspec.DecodeError) as error:
        raise unreadable(path, "Paddle program", "it is cut short or corrupt") from error
    if not program.main.outputs:
        raise InputError(f"{path} has no outputs, so it is no inference model. Export one with paddle.jit.save.")
    if files.weights is not None:
        program.weights = weights.read_combined(files.weights, program.parameters)
    elif synthetic_weights and weights.can_be_synthesized(path.parent, program.parameters):
        program.weights, program.has_weights = weights.synthetic_feed(program.parameters), False
    else:
        program.weights = weights.read_separate(path.parent, program.parameters)
    return program


def _check_ends(program: Program) -> None:
    inputs = [var.name for var in program.main.inputs]
    named = all(name and isinstance(name, str) for name in [*inputs, *program.output_names])
    if not named or len(set(inputs)) < len(inputs):
        raise ValueError("an input or an output has no name of its own")
