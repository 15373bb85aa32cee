"""The part of Paddle's protobuf schema that inference models use."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}

# Fields as `name:number:type`, with `*` on those that repeat. Enumerations are read as their numbers.
_MESSAGES = {
    "Program": "blocks:1:Block* version:4:Version",
    "Version": "version:1:int64",
    "Block": "idx:1:int32 parent_idx:2:int32 vars:3:Var* ops:4:Op*",
    "Var": "name:1:string type:2:VarType persistable:3:bool",
    "VarType": "type:1:int32 dense:3:Holder array:4:Holder",
    "Holder": "tensor:1:Tensor lod_level:2:int32",
    "Tensor": "data_type:1:int32 dims:2:int64*",
    "Op": "inputs:1:Slot* outputs:2:Slot* type:3:string attrs:4:Attr*",
    "Slot": "parameter:1:string arguments:2:string*",
    "Scalar": "type:1:int32 b:2:bool i:3:int64 r:4:double c:5:Complex",
    "Complex": "r:1:double i:2:double",
    "Attr": "name:1:string type:2:int32 i:3:int32 f:4:float s:5:string ints:6:int32* floats:7:float* strings:8:string* "
    "b:10:bool bools:11:bool* block_idx:12:int32 l:13:int64 blocks_idx:14:int32* longs:15:int64* float64s:16:double* "
    "var_name:17:string vars_name:18:string* float64:19:double scalar:20:Scalar scalars:21:Scalar*",
}

# The field of Attr that holds the value, by the number of the attribute's type.
ATTRIBUTE_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx", "longs"),
    *("float64s", "var_name", "vars_name", "float64", "scalar", "scalars"),
)


def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for entry in fields.split():
            label, number, kind = entry.rstrip("*").split(":")
            field = message.field.add(name=label, number=int(number))
            field.label = field.LABEL_REPEATED if entry.endswith("*") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()
ProgramDesc: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Program"))
TensorDesc: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Tensor"))
