"""The element types that operators run on.

ONNX allows more than onnxruntime's CPU provider has kernels for. A Builder stays within both.
"""

from onnx_ir import DataType

_REAL = "FLOAT DOUBLE"
_WORDS = f"{_REAL} INT32 INT64"
_GROUPS = {
    "FLOAT": "Acos Acosh Asin Asinh Atan Atanh Celu Cosh Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Selu "
    "Sinh Softplus Softsign Tan",
    _REAL: "Ceil Cos Exp Floor Gemm IsInf IsNaN Log LogSoftmax Reciprocal Round Sigmoid Sin Softmax Sqrt Sum Tanh",
    _WORDS: "CumProd CumSum Einsum MatMul Pow Range ReduceL1 ReduceL2 ReduceLogSumExp ReduceMean ReduceProd ReduceSum "
    "ReduceSumSquare",
    f"{_REAL} INT8 INT32": "Relu",
    f"{_WORDS} BOOL": "Trilu",
    f"{_WORDS} UINT8 STRING": "Where",
    f"{_WORDS} INT8 UINT8": "ArgMax ArgMin Clip Max Min ReduceMax ReduceMin TopK",
    f"{_WORDS} INT8 UINT8 BOOL": "Pad",
    f"{_WORDS} INT8 INT16": "Neg",
    f"{_WORDS} INT8 INT16 UINT8 UINT16 UINT32 UINT64": "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Mod Mul "
    "Sign Sub",
}
_KERNELS = {op: {DataType[name] for name in types.split()} for types, ops in _GROUPS.items() for op in ops.split()}

# For each type, those that hold all its values, the narrowest first.
_WIDER = {
    DataType.BOOL: "INT32 FLOAT",
    DataType.INT8: "INT32 FLOAT",
    DataType.UINT8: "INT32 FLOAT",
    DataType.INT16: "INT32 FLOAT",
    DataType.UINT16: "INT32 FLOAT",
    DataType.INT32: "INT64 DOUBLE",
    DataType.UINT32: "INT64 DOUBLE",
    DataType.FLOAT16: "FLOAT",
    DataType.BFLOAT16: "FLOAT",
}


def has_kernel(op_type: str, opset: int, dtype: DataType) -> bool:
    """Operators that only move data run on every type. onnxruntime itself runs float16 as float32."""
    if op_type == "Clip" and opset < 12 and dtype == DataType.DOUBLE:
        return False
    return op_type not in _KERNELS or dtype in _KERNELS[op_type] or dtype == DataType.FLOAT16


def stand_ins(op_type: str, dtype: DataType) -> list[DataType]:
    """Types to compute in instead of `dtype`. All are exact, but for float32 in place of a double."""
    kernels = _KERNELS.get(op_type, set())
    if dtype == DataType.DOUBLE:
        return [DataType.FLOAT] if kernels == {DataType.FLOAT} else []
    if not kernels or not (dtype.is_floating_point() or DataType.INT32 in kernels):
        return []
    return [DataType[name] for name in _WIDER.get(dtype, "").split()]
