"""Hashes of the user's code and circuits, by which a study notices that they have changed."""

import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import numpy as np
from pydantic_core import core_schema
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression
from torch import Tensor

from qphead.circuits import unitary_part
from qphead.circuits.rewrite.definitions import expanded

_LIBRARIES = {"qphead", "sgg_backbone", *sys.stdlib_module_names}


class Versioned:
    """A setting that holds an object, but is compared, and written to JSON, by a hash of it."""

    name: str
    version: str

    def __repr__(self) -> str:
        return f"{self.name} (version {self.version})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Versioned) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @classmethod
    def validate(cls, value: Any) -> Self:
        """Return ``value`` if it is of this class. No text is ever opened or run here."""
        if not isinstance(value, cls):
            raise ValueError(f"cannot be {value!r}. Give your own part as the model or the head.")
        return value

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        as_text = core_schema.to_string_ser_schema(when_used="json")
        checked = core_schema.is_instance_schema(cls, serialization=as_text)
        return core_schema.no_info_before_validator_function(cls.validate, checked)


def version_of(thing: object) -> str:
    """Hash an object with all of the user's code and values that it refers to.

    Comments, and the parts of its file that it does not use, do not count. Installed packages
    count by their names alone.
    """
    return hashlib.sha256("\n".join(_contents(thing, {})).encode()).hexdigest()[:12]


def _contents(thing: Any, seen: dict[int, object]) -> Iterator[str]:
    """Yield text that describes an object, and is the same in every process."""
    if isinstance(thing, type | FunctionType | ModuleType):
        yield thing.__name__
        if is_installed(
            thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
        ):
            return
    if id(thing) in seen:
        yield f"as object {list(seen).index(id(thing))}"
        return
    if (parts := _parts(thing)) is None:
        yield re.sub(r" at 0x[0-9a-f]+", "", repr(thing))
    elif not isinstance(thing, tuple | frozenset):  # Python may or may not share equal ones.
        seen[id(thing)] = thing
    for part in parts or ():
        yield from _contents(part, seen)
    yield "."


def _parts(thing: Any) -> list[Any] | None:
    """Return the objects that one is made of, or None if its ``repr`` tells all."""
    match thing:
        case type():
            # Python adds attributes with double underscores as a class is used.
            members = {k: v for k, v in vars(thing).items() if callable(v) or k[:2] != "__"}
            return [thing.__bases__, members]
        case FunctionType():
            used = {name: thing.__globals__.get(name) for name in _globals_in(thing.__code__)}
            for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
                with suppress(ValueError):  # The variable has no value yet.
                    used[name] = cell.cell_contents
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used]
        case CodeType():
            return [thing.co_code, thing.co_names, thing.co_consts]
        case ModuleType():
            return [{k: v for k, v in vars(thing).items() if k[:2] != "__"}]
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case property() | cached_property() | staticmethod() | classmethod():
            return [getattr(thing, name, None) for name in ("fget", "func", "__func__")]
        case QuantumCircuit():
            gates = expanded(unitary_part(thing))
            placed = [
                (
                    gate.name,
                    *(str(p) if isinstance(p, ParameterExpression) else p for p in gate.params),
                    *(gates.find_bit(qubit).index for qubit in gate.qubits),
                )
                for gate in gates.data
            ]
            return [thing.num_qubits, thing.layout and thing.layout.final_index_layout(), placed]
        case Tensor() | np.ndarray():
            return [hashlib.sha256(str(thing.tolist()).encode()).hexdigest()]
        case Mapping():
            return list(thing.items())
        case set() | frozenset():
            return sorted(thing, key=repr)
        case list() | tuple():
            return list(thing)
        case _ if hasattr(thing, "__wrapped__"):
            return [thing.__wrapped__]
        case _ if type(thing).__repr__ is object.__repr__:
            cached = inspect.getmembers(type(thing), lambda v: isinstance(v, cached_property))
            state = getattr(thing, "__dict__", {}).items()
            return [type(thing), {k: v for k, v in state if k not in dict(cached)}]
    return None


def _globals_in(code: CodeType) -> Iterator[str]:
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in loads)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_in(constant)


def is_installed(name: str) -> bool:
    """Whether a module is part of Python or of an installed package, and so not the user's own."""
    package = name.partition(".")[0]
    # A compiled submodule has no file, and neither has a namespace package.
    files = [getattr(sys.modules.get(each), "__file__", None) for each in (name, package)]
    return package in _LIBRARIES or bool(re.search("(site|dist)-packages", str(files)))
