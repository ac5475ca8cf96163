"""Writes small ONNX models with nothing but the standard library, wrong ones included."""

import struct

FLOAT, INT64, STRING, BOOL = 1, 7, 8, 9
PACKING = {FLOAT: "f", INT64: "q", BOOL: "?"}


class Tensor(bytes):
    pass


class Graph(bytes):
    pass


class Reference(str):
    """Within a function, an attribute that stands for one of the call's."""


def varint(number):
    number &= 2**64 - 1
    digits = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])


def field(number, value):
    if isinstance(value, (list, tuple)):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def message(fields):
    return b"".join(field(number, value) for number, value in fields.items() if value is not None)


def entries(mapping):
    return [message({1: key, 2: str(value)}) for key, value in (mapping or {}).items()]


def tensor(name, dims, values=None, dtype=FLOAT, **external):
    """Without values or external data, its elements are 1, 2, 3, ..."""
    fields = {1: dims, 2: dtype, 8: name}
    if external:
        return Tensor(message({**fields, 13: entries(external), 14: 1}))
    if values is None:
        count = 1
        for dim in dims:
            count *= dim
        values = range(1, count + 1)
    return Tensor(message({**fields, 9: struct.pack(f"<{len(values)}{PACKING[dtype]}", *values)}))


def integers(name, values):
    """A scalar or a vector."""
    if isinstance(values, int):
        return tensor(name, [], [values], INT64)
    return tensor(name, [len(values)], values, INT64)


def value(name, dims=None, dtype=FLOAT, metadata=None):
    """A dim is a number, a name, or None. Without dims, the value has no shape."""
    axes = [message({2 if isinstance(dim, str) else 1: dim}) for dim in dims or []]
    shape = None if dims is None else message({1: axes})
    return message({1: name, 2: message({1: message({1: dtype, 2: shape})}), 4: entries(metadata)})


def attribute(name, content):
    if isinstance(content, Reference):
        return message({1: name, 21: content})
    first = content[0] if isinstance(content, list) else content
    number, kind = {float: (2, 1), int: (3, 2), str: (4, 3), Tensor: (5, 4), Graph: (6, 5)}[
        type(first)
    ]
    offset = 5 if isinstance(content, list) else 0
    return message({1: name, number + offset: content, 20: kind + offset})


def node(text, name=None, domain=None, metadata=None, **attributes):
    """From "y, z = Op a, b", where "_" leaves an input or an output out."""
    outputs, call = text.split(" = ")
    op_type, _, inputs = call.partition(" ")

    def names(listed):
        return ["" if item == "_" else item for item in listed.split(", ") if item]

    encoded = [attribute(*item) for item in attributes.items()]
    fields = {1: names(inputs), 2: names(outputs), 3: name, 4: op_type, 5: encoded, 7: domain}
    return message({**fields, 9: entries(metadata)})


def nodes(items):
    return [node(item) if isinstance(item, str) else item for item in items]


def graph(body, inputs=(), outputs=("y",), initializers=(), declared=(), properties=None):
    results = [value(item) if isinstance(item, str) else item for item in outputs]
    fields = {1: nodes(body), 2: "test", 5: initializers, 11: inputs, 12: results, 13: declared}
    return Graph(message({**fields, 16: entries(properties)}))


def function(name, inputs, outputs, body, **defaults):
    """In the domain "local"."""
    encoded = [attribute(*item) for item in defaults.items()]
    return message({1: name, 4: inputs, 5: outputs, 7: nodes(body), 10: "local", 11: encoded})


def model(*parts, opset=18, producer=None, functions=(), metadata=None, **named_parts):
    """Takes the arguments of graph()."""
    fields = {1: 10, 2: producer, 7: graph(*parts, **named_parts), 8: message({2: opset})}
    return message({**fields, 14: entries(metadata), 25: functions})
