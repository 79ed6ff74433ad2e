"""The fields of a config.pbtxt, for protobuf's parser of its text format.

That format names each field, so the fields' numbers do not matter. A message that pyplex refuses
as a whole is `Refused`, which has no fields.
"""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_ENUMS = {
    "DataType": "TYPE_INVALID TYPE_BOOL TYPE_UINT8 TYPE_UINT16 TYPE_UINT32 TYPE_UINT64 TYPE_INT8 "
    "TYPE_INT16 TYPE_INT32 TYPE_INT64 TYPE_FP16 TYPE_FP32 TYPE_FP64 TYPE_STRING TYPE_BF16",
    "Format": "FORMAT_NONE FORMAT_NHWC FORMAT_NCHW",
    "Kind": "KIND_AUTO KIND_GPU KIND_CPU KIND_MODEL",
    "Priority": "PRIORITY_DEFAULT PRIORITY_MAX PRIORITY_MIN",
    "TimeoutAction": "REJECT DELAY",
}

# Each field is "name:type", "name:[type]" for a list, or "name:key>type" for a map.
_MESSAGES = {
    "ModelConfig": "name:string platform:string backend:string runtime:string "
    "version_policy:Versions max_batch_size:int32 input:[Input] output:[Output] "
    "optimization:Optimization dynamic_batching:Batching instance_group:[Group] "
    "default_model_filename:string cc_model_filenames:string>string metric_tags:string>string "
    "parameters:string>Parameter model_warmup:[Warmup] model_transaction_policy:Transactions "
    "response_cache:Switch model_metrics:Metrics batch_input:[Refused] batch_output:[Refused] "
    "sequence_batching:Refused ensemble_scheduling:Refused model_operations:Refused "
    "model_repository_agents:Refused",
    "Refused": "",
    "Input": "name:string data_type:DataType format:Format dims:[int64] reshape:Reshape "
    "is_shape_tensor:bool allow_ragged_batch:bool optional:bool is_non_linear_format_io:bool",
    "Output": "name:string data_type:DataType dims:[int64] reshape:Reshape label_filename:string "
    "is_shape_tensor:bool is_non_linear_format_io:bool",
    "Reshape": "shape:[int64]",
    "Parameter": "string_value:string",
    "Transactions": "decoupled:bool",
    "Versions": "latest:Latest all:All specific:Specific",
    "Latest": "num_versions:uint32",
    "All": "",
    "Specific": "versions:[int64]",
    "Batching": "preferred_batch_size:[int32] max_queue_delay_microseconds:uint64 "
    "preserve_ordering:bool priority_levels:uint64 default_priority_level:uint64 "
    "default_queue_policy:Queue priority_queue_policy:uint64>Queue",
    # The rest changes no answer. A model's initialize() may still read it.
    "Queue": "timeout_action:TimeoutAction default_timeout_microseconds:uint64 "
    "allow_timeout_override:bool max_queue_size:uint32",
    "Group": "name:string kind:Kind count:int32 rate_limiter:Limiter gpus:[int32] "
    "secondary_devices:[Refused] profile:[string] passive:bool host_policy:string",
    "Limiter": "resources:[Resource] priority:uint32",
    "Resource": "name:string global:bool count:uint32",
    "Warmup": "name:string batch_size:uint32 inputs:string>Sample count:uint32",
    "Sample": "data_type:DataType dims:[int64] zero_data:bool random_data:bool "
    "input_data_file:string",
    "Optimization": "graph:Graph priority:Priority cuda:Cuda execution_accelerators:Refused "
    "input_pinned_memory:Switch output_pinned_memory:Switch "
    "gather_kernel_buffer_threshold:uint32 eager_batching:bool",
    "Graph": "level:int32",
    "Cuda": "graphs:bool busy_wait_events:bool graph_spec:[Refused] output_copy_stream:bool",
    "Switch": "enable:bool",
    "Metrics": "metric_control:[Control]",
    "Control": "metric_identifier:Family histogram_options:Histogram",
    "Family": "family:string",
    "Histogram": "buckets:[double]",
}

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: Any, name: str, kind: str) -> None:
    field = message.field.add(name=name, number=len(message.field) + 1, label=_Field.LABEL_OPTIONAL)
    if ">" in kind:
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        for part, part_kind in zip(("key", "value"), kind.split(">"), strict=True):
            _add_field(entry, part, part_kind)
        kind = f"[{message.name}.{entry.name}]"
    if kind.startswith("["):
        field.label, kind = _Field.LABEL_REPEATED, kind[1:-1]
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE
        field.type_name = f".triton.{kind}"


@functools.cache
def model_config() -> Any:
    """The class of the message. It has a pool of its own, so it cannot clash with a model's."""
    file = descriptor_pb2.FileDescriptorProto(name="config", package="triton", syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            _add_field(message, *field.split(":"))
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())[
        "triton.ModelConfig"
    ]


def as_dict(message: Any) -> dict[str, Any]:
    """As Triton gives it to a model: with defaults, enums by name, and numbers as numbers."""

    def plain(field: Any, value: Any) -> Any:
        if field.enum_type:
            return field.enum_type.values_by_number[value].name
        return as_dict(value) if field.message_type else value

    result: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if hasattr(value, "items"):
            inner = field.message_type.fields_by_name["value"]
            result[field.name] = {str(key): plain(inner, value[key]) for key in sorted(value)}
        elif hasattr(value, "extend"):
            result[field.name] = [plain(field, item) for item in value]
        elif not field.message_type or message.HasField(field.name):
            result[field.name] = plain(field, value)
    return result


def refused_in(message: Any) -> list[str]:
    """The name of each `Refused` field that is set, at any depth."""
    names = []
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name == "Refused":
            names.append(field.name)
        elif field.message_type and not hasattr(value, "items"):
            for item in value if hasattr(value, "extend") else [value]:
                names += refused_in(item)
    return names
