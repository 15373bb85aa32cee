"""The table of lowerings, and the table that translates legacy operators into the Program's vocabulary."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    operands: int | None  # how many it takes; None for any number
    attributes: frozenset[str]


@dataclass(frozen=True)
class Translation:
    type: str
    inputs: list[str]
    outputs: list[str]
    renamed: dict[str, str]
    defaults: dict[str, Any]


LOWERINGS: dict[str, Lowering] = {}
COMPLEX_LOWERINGS: dict[str, Lowering] = {}
TRANSLATIONS: dict[str, Translation] = {}


def lowers(*names: str) -> Callable[[F], F]:
    """Register `function(g, *operands, **attributes)` as the lowering of these operators.

    Operands come in Paddle 3's order, each a Value, a list of Values, or None. Only the attributes that the signature
    names are passed. It returns the first result, or a tuple of the leading results. `name_`, the form that overwrites
    its first operand, is covered too, unless it is registered itself.
    """
    return _registrar(LOWERINGS, names)


def lowers_complex(*names: str) -> Callable[[F], F]:
    """Like `lowers`, for where one of the operands is a Complex, or the attribute `dtype` is complex."""
    return _registrar(COMPLEX_LOWERINGS, names)


def _registrar(table: dict[str, Lowering], names: tuple[str, ...]) -> Callable[[F], F]:
    def register(function: F) -> F:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        operands = None if variadic else sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        attributes = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        for name in names:
            _add(table, name, Lowering(function, operands, attributes))
        return function

    return register


def legacy(
    names: str,
    inputs: str = "X",
    outputs: str = "Out",
    *,
    to: str | None = None,
    rename: dict[str, str] | None = None,
    **defaults: Any,
) -> None:
    """Say how the legacy operators `names` map to the operator `to` (by default, the one of the same name).

    `inputs` and `outputs` list one source for each position. `X` is a slot with one variable, `X*` a slot with a list,
    `@axis` an attribute that becomes a constant operand, `>Out` an output that is also read, and `-` nothing.
    `A|B*|@c` takes the first that is present.
    `rename` maps legacy attribute names to new ones. `defaults`, by legacy name, fill in what a file leaves out.
    """
    for name in names.split():
        _add(TRANSLATIONS, name, Translation(to or name, inputs.split(), outputs.split(), rename or {}, defaults))


def _add(table: dict[str, Any], name: str, entry: Any) -> None:
    if name in table:
        raise ValueError(f"{name} is registered twice")
    table[name] = entry
