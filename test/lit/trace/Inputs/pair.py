"""pair.py CASE FOLDER: writes the Chrome trace and the execution trace of a small step on a GPU."""

import contextlib
import itertools
import json
import math
import sys
from pathlib import Path

MIB = 2**20
NULL_STORAGE = 999  # PyTorch numbers the null address as it does any other.
events, nodes, callers = [], [], [0]
clock, ids = itertools.count(10), itertools.count(1)
allocated = 0


def tensor(*shape, storage=None, same_as=None):
    number = same_as["id"] if same_as else next(ids)
    return {"id": number, "storage": storage or number, "shape": shape}


def old(*shape):
    global allocated
    allocated += 4 * math.prod(shape)
    return tensor(*shape)


def memory(block, sign=1):
    global allocated
    size = sign * (4 * math.prod(block["shape"]) + block.get("unsplit", 0))
    allocated += size
    where = {"Addr": block["storage"] << 32, "Device Type": 1, "Device Id": 0}
    args = where | {"Bytes": size, "Total Allocated": allocated}
    events.append({"ph": "i", "name": "[memory]", "ts": next(clock), "args": args})


def side(tensors):
    values = [[t["id"], t["storage"], 0, math.prod(t["shape"]), 4, "cuda:0"] for t in tensors]
    shapes = [t["shape"] for t in tensors]
    strides = [[math.prod(shape[i + 1 :]) for i in range(len(shape))] for shape in shapes]
    types = ["Tensor(float)"] * len(tensors)
    return {"values": values, "shapes": shapes, "strides": strides, "types": types}


@contextlib.contextmanager
def call(name, inputs=(), outputs=(), backward=False):
    """A name with parameters is an operator's schema."""
    number, start, short = next(ids), next(clock), name.split("(")[0]
    callers.append(number)
    yield
    callers.pop()
    args = {"Record function id": number, "Input Dims": []}
    times = {"ts": start, "dur": next(clock) - start}
    events.append({"ph": "X", "cat": "cpu_op", "name": short, "args": args} | times)
    node = {"id": number, "name": short, "parent": callers[-1], "rf_id": number}
    node |= {"scope": int(backward), "op_schema": name if "(" in name else ""}
    nodes.append(node | {"inputs": side(inputs), "outputs": side(outputs)})


def op(name, inputs, output=None, is_new=True):
    with call(name, inputs, [output] if output else []):
        if output and is_new:
            memory(output)


def accumulate(gradient):
    with call("torch::autograd::AccumulateGrad", [gradient], backward=True):
        op("aten::detach(Tensor(a) self)", [gradient], gradient, is_new=False)


def update(parameters, gradients):
    with call("Optimizer.step#SGD.step"):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            op("aten::add_(Tensor(a!) self, Tensor other)", [parameter, gradient], parameter, False)


def eager():
    """On CUDA, embedding starts from an empty tensor and resizes it."""
    table, tokens = old(1024, 256), old(2048)
    rows, result, gradient = tensor(2048, 256), tensor(2048, 256), tensor(1024, 256)
    empty = tensor(0, storage=NULL_STORAGE, same_as=rows)
    with call("aten::index_select(Tensor self, Tensor index)", [table, tokens], [rows]):
        op("aten::empty()", [], empty, is_new=False)
        op("aten::resize_(Tensor(a!) self)", [empty], rows)
    op("aten::tanh(Tensor self)", [rows], result)
    with call("EmbeddingBackward0", backward=True):
        op("aten::embedding_backward(Tensor grad, Tensor indices)", [result, tokens], gradient)
    accumulate(gradient)
    update([table], [gradient])


def compiled(updates=True):
    """An embedding, a frozen linear layer and an activation. No op allocates their buffers."""
    table, tokens, frozen = old(1024, 256), old(2048), old(256, 512)
    rows, product, gradient = tensor(2048, 256), tensor(2048, 512), tensor(1024, 256)
    result = tensor(2048, 512) | {"unsplit": MIB}
    with call("CompiledFunction", [table, tokens, frozen]), call("## Call CompiledFxGraph f ##"):
        memory(rows)
        op("triton_poi_fused_embedding_0", [tokens, table, rows])
        memory(product)
        schema = "aten::mm(Tensor self, Tensor mat2, *, Tensor(a!) out)"
        op(schema, [rows, frozen, product], product, is_new=False)
        memory(result)
        op("triton_poi_fused_gelu_1", [product, result])
    with call("CompiledFunctionBackward", [result], backward=True):
        memory(gradient)
        op("triton_poi_fused_embedding_backward_2", [tokens, result, gradient])
    accumulate(gradient)
    if updates:
        update([table], [gradient])


def custom():
    """An autograd function that fills its result with a kernel of its own."""
    x, y = old(8, 8), tensor(8, 8)
    with call("NormFunction", [x]):
        op("aten::empty()", [], y)
    op("aten::tanh(Tensor self)", [y], tensor(8, 8))


cases = {"eager": eager, "compiled": compiled, "custom": custom}
cases["compiled-passes"] = lambda: compiled(updates=False)
cases[sys.argv[1]]()
folder = Path(sys.argv[2])
folder.mkdir(parents=True, exist_ok=True)
(folder / "chrome.json").write_text(json.dumps({"traceEvents": events}))
(folder / "et.json").write_text(json.dumps({"schema": "1.1.1", "nodes": nodes}))
