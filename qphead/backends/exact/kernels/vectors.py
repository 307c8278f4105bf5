"""Explicit vector instructions for Numba, whose own vectoriser cannot handle gates.

A function under ``@vectorised`` runs once, while Numba compiles its caller, and emits the
instructions for what it does to its arguments. So its Python loops and lists are unrolled into
registers, and ``loop`` and ``when`` stand for the loops and branches that remain at run time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils, codegen

# A function of Numba's types that returns a signature and the code for it.
intrinsic: Any = extending.intrinsic

_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
PAGE_BYTES = 4096
# Fusing a product into a sum is allowed, but no reordering, so results repeat bit for bit.
_CONTRACT = ("contract",)


@cache
def vector_bytes() -> int:
    """Return the width of this processor's vectors: AVX-512, AVX2, or else SSE and NEON."""
    given = vars(config)["CPU_FEATURES"]
    features = (codegen.get_host_cpu_features() if given is None else given).split(",")
    return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16


class Value:
    """An integer, a real number or a vector of real numbers in the code being emitted."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value, self.type = builder, value, value.type

    def like(self, other: "Value | float | list[float]") -> "Value":
        """Return ``other`` with this value's type. A number fills every lane of a vector."""
        if not isinstance(other, Value):
            return Value(self.builder, ir.Constant(self.type, other))
        if other.type == self.type:
            return other
        lone = self.builder.insert_element(self.type(ir.Undefined), other.value, _LANE(0))
        return Value(self.builder, lone).shuffled([0] * self.type.count)

    def _binary(self, name: str, other: "Value | float") -> "Value":
        operands = self.value, self.like(other).value
        if self.type == _INDEX:
            return Value(self.builder, getattr(self.builder, name)(*operands))
        return Value(self.builder, getattr(self.builder, f"f{name}")(*operands, flags=_CONTRACT))

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary("div", other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self._binary("xor", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._binary("and_", other)

    def __rshift__(self, other: "Value | int") -> "Value":
        return self._binary("lshr", other)

    def __lshift__(self, other: "Value | int") -> "Value":
        return self._binary("shl", other)

    def __neg__(self) -> "Value":
        return self * -1

    def call(self, function: str) -> "Value":
        """Apply one of LLVM's functions of a vector: "rint", "fabs" or "sqrt"."""
        name = f"llvm.{function}.v{self.type.count}{self.type.element.intrinsic_name}"
        return self._intrinsic(name, self.value)

    def _intrinsic(self, name: str, *arguments: ir.Value) -> "Value":
        signature = ir.FunctionType(arguments[0].type, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Value(self.builder, self.builder.call(function, arguments))

    def trailing_zeros(self) -> "Value":
        return Value(self.builder, self.builder.cttz(self.value, cgutils.true_bit))

    def parity(self) -> "Value":
        return Value(self.builder, self.builder.ctpop(self.value)) & 1

    def equals(self, other: int) -> "Value":
        return Value(self.builder, self.builder.icmp_signed("==", self.value, _INDEX(other)))

    def as_real(self, item: ir.Type) -> "Value":
        return Value(self.builder, self.builder.sitofp(self.value, item))

    def maximum(self, other: "Value") -> "Value":
        larger = self.builder.fcmp_ordered(">", other.value, self.value)
        return Value(self.builder, self.builder.select(larger, other.value, self.value))

    def is_zero(self) -> "Value":
        """Return 1 in the lanes that are 0, and 0 in the others."""
        equal = self.builder.fcmp_ordered("==", self.value, self.type(0))
        return Value(self.builder, self.builder.select(equal, self.type(1), self.type(0)))

    def shuffled(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """Pick fixed lanes of this vector, or of ``other``, whose lanes are numbered after."""
        picks = ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes))
        second = (other or self).value
        return Value(self.builder, self.builder.shuffle_vector(self.value, second, picks))

    def exchanged(self, mask: "Value") -> "Value":
        """Return the vector whose lane l is this one's lane l ⊕ ``mask``."""
        builder, count, words = self.builder, self.type.count, vector_bytes() // 4
        if words == 4:
            result = self
            for bit in range(count.bit_length() - 1):
                swapped = result.shuffled([lane ^ 1 << bit for lane in range(count)])
                result = result._where((mask >> bit) & 1, swapped)
            return result
        # x86 permutes 32-bit words by a variable in one instruction.
        indices = ir.VectorType(_LANE, words)
        order = Value(builder, indices(list(range(words))))
        shift = order.like(Value(builder, builder.trunc((mask * (words // count)).value, _LANE)))
        name = "llvm.x86.avx512.permvar.sf.512" if words == 16 else "llvm.x86.avx2.permps"
        singles = builder.bitcast(self.value, ir.VectorType(ir.FloatType(), words))
        moved = self._intrinsic(name, singles, builder.xor(order.value, shift.value))
        return Value(builder, builder.bitcast(moved.value, self.type))

    def signed_by_lane(self, mask: "Value") -> "Value":
        """Negate the lanes l for which l ∧ ``mask`` has an odd number of bits."""
        builder, count = self.builder, self.type.count
        signs = [[(-1.0) ** (m & lane).bit_count() for lane in range(count)] for m in range(count)]
        table = ir.Constant.literal_array([self.type(row) for row in signs])
        constant = cgutils.global_constant(builder, "lane_signs", table)
        return self * Value(builder, builder.load(builder.gep(constant, [_INDEX(0), mask.value])))

    def _where(self, condition: "Value", other: "Value") -> "Value":
        chosen = cgutils.is_true(self.builder, condition.value)
        return Value(self.builder, self.builder.select(chosen, other.value, self.value))


class Pointer:
    """Memory, indexed by single numbers. Real numbers are read and written a vector at a time.

    Attributes:
        lanes: The real numbers in a vector.
    """

    def __init__(self, builder: ir.IRBuilder, address: ir.Value, item: ir.Type) -> None:
        self.builder, self.item = builder, item
        self._address = builder.bitcast(address, item.as_pointer())
        self.itemsize = 4 if item == ir.FloatType() else 8
        self.lanes = vector_bytes() // self.itemsize
        self._unit = item if item == _INDEX else ir.VectorType(item, self.lanes)

    def _at(self, index: Value | int) -> ir.Value:
        offset = index.value if isinstance(index, Value) else _INDEX(index)
        return self.builder.gep(self._address, [offset])

    def __add__(self, index: Value | int) -> "Pointer":
        return Pointer(self.builder, self._at(index), self.item)

    def __getitem__(self, index: Value | int) -> Value:
        address = self.builder.bitcast(self._at(index), self._unit.as_pointer())
        return Value(self.builder, self.builder.load(address, align=self.itemsize))

    def __setitem__(self, index: Value | int, value: Value | float) -> None:
        address = self.builder.bitcast(self._at(index), self._unit.as_pointer())
        self.builder.store(self.fill(value).value, address, align=self.itemsize)

    def fill(self, value: Value | float | list[float]) -> Value:
        """Return a vector of this memory's type, from one number or a list of them."""
        return Value(self.builder, self._unit(ir.Undefined)).like(value)

    def prefetch(self, index: Value | int) -> None:
        """Start to bring the cache line at ``index`` into the L2 cache."""
        arguments = [
            self.builder.bitcast(self._at(index), cgutils.voidptr_t),
            *map(_LANE, (0, 2, 1)),
        ]
        signature = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, "llvm.prefetch.p0"
        )
        self.builder.call(function, arguments)


class Variable:
    """A value that changes from one turn of a ``loop`` to the next."""

    def __init__(self, first: Value) -> None:
        self._builder, self._slot = first.builder, cgutils.alloca_once(first.builder, first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.value, self._slot)


class Record:
    """One row of a structured array. A field is a ``Value``, or a ``Pointer`` if it is an array."""

    def __init__(self, context: Any, builder: ir.IRBuilder, address: ir.Value, kind: Any) -> None:
        self._parts = context, builder, address, kind

    def __getattr__(self, name: str) -> Any:
        context, builder, address, kind = self._parts
        field = kind.typeof(name)
        item = context.get_data_type(getattr(field, "dtype", field))
        start = cgutils.get_record_member(builder, address, kind.offset(name), item)
        if isinstance(field, types.Array):
            return Pointer(builder, start, item)
        return Value(builder, builder.load(start, align=4))


def loop(stop: Value, step: Value | int = 1) -> Iterator[Value]:
    """Emit the body of a ``for`` statement once, to run for 0, ``step``, … below ``stop``."""
    limits = _INDEX(0), stop.value, stop.like(step).value
    with cgutils.for_range_slice(stop.builder, *limits, intp=_INDEX) as (index, _):
        yield Value(stop.builder, index)


def when(condition: Value) -> AbstractContextManager:
    """Emit the body of a ``with`` statement, to run if the integer ``condition`` is not 0."""
    return condition.builder.if_then(cgutils.is_true(condition.builder, condition.value))


def vectorised(function: Callable[..., None]) -> Any:
    """Make ``function`` callable from Numba, with integers, pointers and records as arguments."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
        arguments: list[object] = []
        values = cgutils.unpack_tuple(builder, packed[0])
        for kind, value in zip(signature.args[0], values, strict=True):
            if isinstance(kind, types.CPointer):
                arguments.append(Pointer(builder, value, context.get_data_type(kind.dtype)))
            elif isinstance(kind, types.Record):
                arguments.append(Record(context, builder, value, kind))
            else:
                arguments.append(Value(builder, context.cast(builder, value, kind, types.int64)))
        function(*arguments)
        return context.get_dummy_value()

    @intrinsic
    def call(context: Any, *kinds: Any) -> Any:
        return types.none(types.StarArgTuple.from_types(tuple(map(types.unliteral, kinds)))), emit

    return call


@intrinsic
def at(context: Any, memory: Any, index: Any) -> Any:
    """Return a pointer to ``memory[index]``, for a contiguous array or a pointer."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        start = arguments[0]
        if isinstance(memory, types.Array):
            start = context.make_array(memory)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return types.CPointer(memory.dtype)(memory, types.int64), emit


@intrinsic
def page_start(context: Any, array: Any) -> Any:
    """Return a pointer to the first page boundary in an array that ``workspace`` made."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = Value(builder, builder.ptrtoint(data, _INDEX))
        return builder.inttoptr(((address + (PAGE_BYTES - 1)) & -PAGE_BYTES).value, data.type)

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def lanes_of(context: Any, memory: Any) -> Any:
    """Return how many of the numbers in an array or behind a pointer fill a vector."""
    return types.int64(memory), lambda *_: _INDEX(8 * vector_bytes() // memory.dtype.bitwidth)


@intrinsic
def trailing_zeros(context: Any, number: Any) -> Any:
    """Return the place of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, b, __, given: Value(b, *given).trailing_zeros().value


@intrinsic
def lane_integers(context: Any) -> Any:
    """Return a pointer to one integer for each lane, on the caller's stack."""

    def emit(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        return cgutils.alloca_once(builder, _INDEX, size=vector_bytes() // 4)

    return types.CPointer(types.int64)(), emit
