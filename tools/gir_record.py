"""Records a PyTorch program for gtensorid. Copy this file next to your script:

    import gir_record
    with gir_record.record("step.events.jsonl.gz"):
        train_step()

It needs only PyTorch and Python 3.9. docs/reference/traces.md defines the format that it writes.
"""

from __future__ import annotations

import contextlib
import gzip
import importlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

# The profiler's event tree is a private interface, and has no types to check against.
torch: Any = importlib.import_module("torch")

Record = dict[str, Any]


@contextlib.contextmanager
def record(
    path: str | os.PathLike[str], execution_trace: str | os.PathLike[str] | None = None
) -> Iterator[Any]:
    """Profiles the block and writes its events, even if it ends by running out of memory.

    `execution_trace` names a second file, which `gtensorid --emit-gir` turns into a graph. A name
    that ends in .gz is compressed, and "{rank}" in it becomes this process's rank. Yields the
    profiler.
    """
    with contextlib.ExitStack() as stack:
        events = stack.enter_context(_replacing(path))
        # Allocations on every device are reported to the CPU's profiler.
        profiler = torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU],
            record_shapes=True,
            profile_memory=True,
            with_stack=True,
        )
        observing: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if execution_trace is not None:
            observing = _observing(stack.enter_context(_replacing(execution_trace)))
        failure = None
        with observing, profiler:
            try:
                yield profiler
            except BaseException as error:
                failure = error
        _write(profiler, events)
    if failure is not None:
        raise failure


def write_events(profiler: Any, path: str | os.PathLike[str]) -> None:
    """Writes a finished profile that had record_shapes, profile_memory and with_stack set."""
    needed = ("record_shapes", "profile_memory", "with_stack")
    missing = [f"{switch}=True" for switch in needed if not getattr(profiler, switch)]
    if missing:
        raise ValueError(f"tensor identity needs a profiler with {', '.join(missing)}")
    with _replacing(path) as file:
        _write(profiler, file)


def _rank() -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    text = os.environ.get("RANK", "")
    return int(text) if text.isdecimal() else None


@contextlib.contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """A file that appears whole or not at all. A bad path fails before any work is done."""
    target = os.fspath(path).replace("{rank}", str(_rank() or 0))
    partial = f"{target}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            if target.endswith(".gz"):
                with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
                    yield packed
            else:
                yield file
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


@contextlib.contextmanager
def _observing(file: IO[bytes] | gzip.GzipFile) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "trace.json")
        observer = torch.profiler.ExecutionTraceObserver()
        observer.register_callback(path)
        observer.start()
        try:
            yield
        finally:
            observer.stop()
            observer.unregister_callback()
        with open(path, "rb") as written:
            shutil.copyfileobj(written, file)


def _write(profiler: Any, file: IO[bytes] | gzip.GzipFile) -> None:
    header: Record = {"format": "gir-events", "version": 1, "torch": str(torch.__version__)}
    if _rank() is not None:
        header["rank"] = _rank()
    encoder = json.JSONEncoder(separators=(",", ":"))
    file.write(f"{encoder.encode(header)}\n".encode())
    for line in _lines(profiler.profiler.kineto_results.experimental_event_tree()):
        file.write(f"{encoder.encode(line)}\n".encode())


def _kind(event: Any) -> str | None:
    """None for what is not written, such as a plain Python frame."""
    tag, fields = event.typed
    if tag.name == "Allocation":
        return "free" if fields.alloc_size < 0 else "alloc"
    if tag.name == "PyCall":
        return "module" if fields.module else "optimizer" if fields.optimizer else None
    return "op" if tag.name == "TorchOp" else None


def _lines(roots: list[Any]) -> Iterator[Record]:
    found: list[tuple[Any, str, int | None]] = []
    waiting: list[tuple[Any, int | None]] = [(root, None) for root in reversed(roots)]
    while waiting:
        event, parent = waiting.pop()
        if kind := _kind(event):
            found.append((event, kind, parent))
            parent = len(found) - 1
        waiting += [(child, parent) for child in reversed(event.children)]

    times = [event.start_time_ns for event, _, _ in found]
    numbers = {index: n for n, index in enumerate(sorted(range(len(found)), key=times.__getitem__))}
    start = min(times, default=0)
    for index, n in numbers.items():
        event, kind, parent = found[index]
        line: Record = {"n": n, "ev": kind, "t": times[index] - start, "tid": event.start_tid}
        line["parent"] = None if parent is None else numbers[parent]
        if kind in ("alloc", "free"):
            yield line | _block(event.typed[1])
        else:
            describe = {"op": _op, "module": _module, "optimizer": _optimizer}[kind]
            yield line | {"dur": event.duration_time_ns} | describe(event)


def _block(fields: Any) -> Record:
    block = {"ptr": fields.ptr, "device": str(fields.device), "bytes": abs(fields.alloc_size)}
    # The CPU's totals start from wherever the last profile left them.
    if fields.device.type != "cpu":
        block |= {"allocated": fields.total_allocated, "reserved": fields.total_reserved}
    return block


def _tensor(metadata: Any) -> Record | None:
    if metadata is None:
        return None
    tensor = {
        "impl": metadata.impl_ptr or 0,
        "ptr": metadata.storage_data_ptr or 0,
        "device": str(metadata.device),
        "dtype": str(metadata.dtype).rpartition(".")[2],
        "sizes": metadata.sizes,
        "strides": metadata.strides,
    }
    if metadata.layout != torch.strided:
        tensor["layout"] = str(metadata.layout).rpartition(".")[2]
    return tensor


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch._C._profiler._TensorMetadata)


def _may_be(value: Any, declared: Any) -> bool:
    """Whether a recorded argument fits a type. The profiler records None for many kinds."""
    if isinstance(declared, torch.OptionalType):
        return value is None or _may_be(value, declared.getElementType())
    if isinstance(declared, torch.AnyType):
        return True
    if declared.isSubtypeOf(torch.ListType.ofTensors()):
        return isinstance(value, list) and all(map(_is_tensor, value))
    if isinstance(declared, torch.TensorType):
        return _is_tensor(value)
    plain: dict[str, Any] = {
        "NoneType": type(None),
        "BoolType": bool,
        "IntType": int,
        "FloatType": float,
        "ComplexType": complex,
        "NumberType": (int, float, complex),
    }
    return isinstance(value, plain.get(declared.kind(), type(None)))


def _schemas(name: str) -> list[Any]:
    if "::" not in name:
        return []
    try:
        return list(torch._C._jit_get_schemas_for_operator(name))
    except RuntimeError:
        return []


def _op(event: Any) -> Record:
    fields = event.typed[1]
    values = fields.inputs
    # The profiler does not say which overload ran, so any that fits may have.
    fitting = [
        schema.arguments
        for schema in _schemas(event.name)
        if len(schema.arguments) == len(values)
        and all(_may_be(values[i], declared.type) for i, declared in enumerate(schema.arguments))
    ]
    inputs = []
    for position, value in enumerate(values):
        extra: Record = {"arg": position}
        if any(getattr(each[position].alias_info, "is_write", False) for each in fitting):
            extra["write"] = True
        items = value if isinstance(value, list) else [value]
        inputs += [(_tensor(item) or {}) | extra for item in items if _is_tensor(item)]
    return {
        "name": event.name,
        "scope": fields.scope.name.lower(),
        "seq": fields.sequence_number,
        "schema": bool(fitting),
        "inputs": inputs,
    }


def _module(event: Any) -> Record:
    module = event.typed[1].module
    params = [
        {"name": name, "param": _tensor(param), "grad": _tensor(grad)}
        for name, param, grad in module.parameters
    ]
    return {"name": module.cls_name, "self": module.self_ptr, "params": params}


def _optimizer(event: Any) -> Record:
    fields = event.typed[1]
    params = [
        {
            "param": _tensor(param),
            "grad": _tensor(grad),
            "state": [{"name": name, "tensor": _tensor(tensor)} for name, tensor in state],
        }
        for param, grad, state in fields.optimizer.parameters
    ]
    name = fields.callsite.function_name
    return {"name": name, "self": fields.optimizer.self_ptr, "params": params}
