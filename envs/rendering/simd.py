"""A 16-lane SIMD vector type for Numba, for loops too short for LLVM to auto-vectorize.

There are vectors of float32, of int32 and of booleans (masks). Operators broadcast scalars, so a
function written for one pixel also handles a 4 x 4 block of pixels. LLVM maps the vectors to the
registers of the host CPU. No operation checks bounds.

Each `@intrinsic` function runs at compile time: it receives the Numba types of its arguments, and
returns a signature and a function that emits LLVM IR.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 16
IR_INT32 = ir.IntType(32)
IR_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANE_COUNT)

type NumbaType = Any
type TypedCodegen = tuple[Any, Callable[..., Any]]
"""A Numba signature, and `codegen(context, builder, signature, values)`."""
type BinaryEmitter = Callable[[ir.IRBuilder, ir.Value, ir.Value, bool], ir.Value]
"""`emit(builder, a, b, is_float)` emits the instructions of an operator."""


class SimdType(types.Type):
    """The Numba type of a vector of `LANE_COUNT` scalars."""

    def __init__(self, scalar_type: NumbaType, ir_element_type: ir.Type) -> None:
        super().__init__(name=f"Simd({scalar_type})")
        self.scalar_type = scalar_type
        self.ir_type = ir.VectorType(ir_element_type, LANE_COUNT)


FLOAT_VECTOR = SimdType(types.float32, ir.FloatType())
INT_VECTOR = SimdType(types.int32, IR_INT32)
MASK_VECTOR = SimdType(types.boolean, ir.IntType(1))


@register_model(SimdType)
class SimdDataModel(models.PrimitiveModel):
    """Represents a `SimdType` as one LLVM vector."""

    def __init__(self, manager: Any, numba_type: SimdType) -> None:
        super().__init__(manager, numba_type, numba_type.ir_type)


def _find_vector_type(*numba_types: NumbaType) -> NumbaType:
    """Return the first `SimdType` among `numba_types`, or None."""
    return next((candidate for candidate in numba_types if isinstance(candidate, SimdType)), None)


def _get_vector_type(scalar_type: NumbaType) -> SimdType:
    return FLOAT_VECTOR if isinstance(scalar_type, types.Float) else INT_VECTOR


def _emit_broadcast(
    context: Any,
    builder: ir.IRBuilder,
    value: ir.Value,
    value_type: NumbaType,
    vector_type: SimdType,
) -> ir.Value:
    """Return `value` as a vector, copying it to every lane if it is a scalar."""
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.scalar_type)
    vector = builder.insert_element(vector_type.ir_type(ir.Undefined), scalar, IR_INT32(0))
    return builder.shuffle_vector(vector, vector, INT_VECTOR.ir_type(None))


def _emit_llvm_call(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=function_type), arguments)


def _emit_element_address(
    context: Any, builder: ir.IRBuilder, signature: Any, values: Any
) -> ir.Value:
    """Return the address of `array[index]`, where `values` starts with `array` and `index`."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [values[1]])


def _overload_operator(
    function: Callable[..., Any], emit: BinaryEmitter, return_type: SimdType | None = None
) -> None:
    """Overload a binary `function` for calls in which either operand is a vector."""

    @intrinsic
    def operation(_: Any, a: NumbaType, b: NumbaType) -> TypedCodegen:
        vector_type = _find_vector_type(a, b)

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            left, right = (
                _emit_broadcast(context, builder, value, value_type, vector_type)
                for value, value_type in zip(values, signature.args, strict=True)
            )
            return emit(builder, left, right, vector_type == FLOAT_VECTOR)

        return (return_type or vector_type)(a, b), codegen

    # Numba requires this signature to match the implementation's, which has no annotations.
    overload(function)(
        lambda a, b: (lambda a, b: operation(a, b)) if _find_vector_type(a, b) else None
    )


def _make_arithmetic_emitter(float_instruction: str, int_instruction: str) -> BinaryEmitter:
    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, is_float: bool) -> ir.Value:
        if is_float:
            return getattr(builder, float_instruction)(a, b, flags=["contract"])
        return getattr(builder, int_instruction)(a, b)

    return emit


def _make_comparison_emitter(predicate: str) -> BinaryEmitter:
    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, is_float: bool) -> ir.Value:
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return compare(predicate, a, b)

    return emit


def _make_selection_emitter(predicate: str) -> BinaryEmitter:
    compare = _make_comparison_emitter(predicate)
    return lambda builder, a, b, is_float: builder.select(compare(builder, a, b, is_float), a, b)


_overload_operator(operator.add, _make_arithmetic_emitter("fadd", "add"))
_overload_operator(operator.sub, _make_arithmetic_emitter("fsub", "sub"))
_overload_operator(operator.mul, _make_arithmetic_emitter("fmul", "mul"))
_overload_operator(operator.truediv, lambda builder, a, b, _: builder.fdiv(a, b))
_overload_operator(operator.and_, lambda builder, a, b, _: builder.and_(a, b))
_overload_operator(operator.or_, lambda builder, a, b, _: builder.or_(a, b))
_overload_operator(operator.lshift, lambda builder, a, b, _: builder.shl(a, b))
_overload_operator(operator.rshift, lambda builder, a, b, _: builder.ashr(a, b))
_overload_operator(operator.lt, _make_comparison_emitter("<"), MASK_VECTOR)
_overload_operator(operator.le, _make_comparison_emitter("<="), MASK_VECTOR)
_overload_operator(operator.gt, _make_comparison_emitter(">"), MASK_VECTOR)
_overload_operator(operator.ge, _make_comparison_emitter(">="), MASK_VECTOR)
_overload_operator(operator.eq, _make_comparison_emitter("=="), MASK_VECTOR)
_overload_operator(min, _make_selection_emitter("<"))
_overload_operator(max, _make_selection_emitter(">"))


def _make_unary_intrinsic(
    argument_type: NumbaType,
    return_type: NumbaType,
    emit: Callable[[ir.IRBuilder, ir.Value], ir.Value],
) -> Any:
    @intrinsic
    def operation(_: Any, value: NumbaType) -> TypedCodegen:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return emit(builder, values[0])

        return return_type(argument_type), codegen

    return operation


to_float32 = _make_unary_intrinsic(
    INT_VECTOR, FLOAT_VECTOR, lambda builder, value: builder.sitofp(value, FLOAT_VECTOR.ir_type)
)
to_int32 = _make_unary_intrinsic(
    FLOAT_VECTOR, INT_VECTOR, lambda builder, value: builder.fptosi(value, INT_VECTOR.ir_type)
)
sqrt = _make_unary_intrinsic(
    FLOAT_VECTOR,
    FLOAT_VECTOR,
    lambda builder, value: _emit_llvm_call(builder, "llvm.sqrt.v16f32", value.type, value),
)
sign_extend_int16 = _make_unary_intrinsic(
    INT_VECTOR,
    INT_VECTOR,
    lambda builder, value: builder.sext(builder.trunc(value, IR_INT16_VECTOR), value.type),
)
bitcast_to_int32 = _make_unary_intrinsic(
    FLOAT_VECTOR, INT_VECTOR, lambda builder, value: builder.bitcast(value, INT_VECTOR.ir_type)
)
to_bitmask = _make_unary_intrinsic(
    MASK_VECTOR,
    types.int64,
    lambda builder, mask: builder.zext(builder.bitcast(mask, ir.IntType(16)), ir.IntType(64)),
)
"""Return an int64 in which bit `i` is lane `i` of a mask."""
count_trailing_zeros = _make_unary_intrinsic(
    types.int64, types.int64, lambda builder, value: builder.cttz(value, ir.IntType(1)(0))
)
"""Return the index of the lowest set bit of a scalar int64, or 64 if it is zero."""
count_set_bits = _make_unary_intrinsic(
    types.int64, types.int64, lambda builder, value: builder.ctpop(value)
)


def _make_float_intrinsic(name: str) -> Any:
    """Return an intrinsic that applies `llvm.<name>` to a float32 scalar or vector."""

    @intrinsic
    def apply(_: Any, value: NumbaType) -> TypedCodegen:
        value_type, suffix = (
            (FLOAT_VECTOR, "v16f32") if value == FLOAT_VECTOR else (types.float32, "f32")
        )

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return _emit_llvm_call(builder, f"llvm.{name}.{suffix}", values[0].type, values[0])

        return value_type(value_type), codegen

    return apply


floor = _make_float_intrinsic("floor")
sqrt = _make_float_intrinsic("sqrt")


@intrinsic
def truncate_to_uint32(_: Any, value: NumbaType) -> TypedCodegen:
    """Truncate a scalar to uint32. A vector is unchanged, because Numba never widens its lanes."""
    value_type = _find_vector_type(value) or types.uint32
    return value_type(value_type), lambda context, builder, signature, values: values[0]


@intrinsic
def broadcast(_: Any, value: NumbaType) -> TypedCodegen:
    """Return a vector with the scalar `value` in every lane."""
    vector_type = _get_vector_type(value)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _emit_broadcast(context, builder, values[0], value, vector_type)

    return vector_type(value), codegen


@intrinsic
def where(_: Any, mask: NumbaType, if_true: NumbaType, if_false: NumbaType) -> TypedCodegen:
    """Select `if_true` or `if_false` in each lane, as `np.where` does."""
    vector_type = _find_vector_type(if_true, if_false) or _get_vector_type(if_true)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        operands = (
            _emit_broadcast(context, builder, value, value_type, vector_type)
            for value, value_type in zip(values[1:], signature.args[1:], strict=True)
        )
        return builder.select(values[0], *operands)

    return vector_type(mask, if_true, if_false), codegen


@intrinsic
def load_scalar(_: Any, array: NumbaType, index: NumbaType) -> TypedCodegen:
    """Return `array[index]`, without the instructions that wrap a negative index."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_emit_element_address(context, builder, signature, values))

    return array.dtype(array, types.intp), codegen


@intrinsic
def load(_: Any, array: NumbaType, start: NumbaType) -> TypedCodegen:
    """Return `array[start : start + 16]` of a contiguous array of 32-bit numbers."""
    vector_type = _get_vector_type(array.dtype)

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        address = _emit_element_address(context, builder, signature, values)
        return builder.load(builder.bitcast(address, vector_type.ir_type.as_pointer()), align=4)

    return vector_type(array, types.intp), codegen


@intrinsic
def store(_: Any, array: NumbaType, start: NumbaType, vector: NumbaType) -> TypedCodegen:
    """Assign `array[start : start + 16] = vector`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        address = _emit_element_address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, vector.ir_type.as_pointer()), align=4)

    return types.void(array, types.intp, vector), codegen


@intrinsic
def store_block(
    _: Any, array: NumbaType, start: NumbaType, row_stride: NumbaType, vector: NumbaType
) -> TypedCodegen:
    """Store `vector` as a 4 x 4 block whose rows are `row_stride` elements apart."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        address = _emit_element_address(context, builder, signature, values)
        for first_lane in range(0, LANE_COUNT, 4):
            row_lanes = ir.VectorType(IR_INT32, 4)(list(range(first_lane, first_lane + 4)))
            row = builder.shuffle_vector(values[3], values[3], row_lanes)
            builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=4)
            address = builder.gep(address, [values[2]])

    return types.void(array, types.intp, types.intp, vector), codegen


@intrinsic
def gather(_: Any, array: NumbaType, indices: NumbaType) -> TypedCodegen:
    """Return `array[indices]` of an array of 32-bit integers.

    Sixteen scalar loads are faster than the hardware gather. The indices are spilled to the stack,
    and loaded atomically only to stop LLVM from extracting them from the vector, which is slower.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        spilled_indices = cgutils.alloca_once_value(builder, values[1])
        index_pointer = builder.bitcast(spilled_indices, IR_INT32.as_pointer())
        result = INT_VECTOR.ir_type(None)
        for lane in map(IR_INT32, range(LANE_COUNT)):
            index = builder.load_atomic(builder.gep(index_pointer, [lane]), "monotonic", 4)
            array_and_index = [values[0], builder.zext(index, ir.IntType(64))]
            address = _emit_element_address(context, builder, signature, array_and_index)
            result = builder.insert_element(result, builder.load(address), lane)
        return result

    return INT_VECTOR(array, INT_VECTOR), codegen


@intrinsic
def prefetch(_: Any, array: NumbaType, index: NumbaType) -> TypedCodegen:
    """Start loading `array[index]` into the CPU cache, without blocking."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        address = _emit_element_address(context, builder, signature, values)
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        for_reading, max_locality, data_cache = IR_INT32(0), IR_INT32(3), IR_INT32(1)
        arguments = address, for_reading, max_locality, data_cache
        _emit_llvm_call(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    return types.void(array, types.intp), codegen
