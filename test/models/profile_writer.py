"""Simulates a host that feeds a GPU, and writes the Chrome trace that PyTorch would. Times are in
microseconds. Run alone, it writes docs/examples/profile.json."""

import json
from contextlib import contextmanager

from harness import ROOT

H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "totalGlobalMem": 85017493504, "numSms": 132}
LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
MAIN, AUTOGRAD, COMPUTE, COMM = 100, 101, 7, 20
# An op's launch begins 10 us after it and takes 10, and on an idle stream the kernel starts then.
OP_US, LAUNCH_US = 30, 10


class Program:
    def __init__(self, shapes=True):
        self.events, self.shapes = [], shapes
        self.now, self.thread, self.gpu = 1_000_000, MAIN, 0
        self.free_at, self.last_id, self.op_id = {}, 0, 0

    def add(self, category, name, start, duration, args, where=None):
        pid, tid = where or (MAIN, self.thread)
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        self.events.append(event | {"ts": start, "dur": duration, "args": args})
        return self.events[-1]

    def new_id(self):
        self.last_id += 1
        return self.last_id

    @contextmanager
    def call(self, name, category="cpu_op", args=None):
        outer, self.op_id = self.op_id, self.new_id()
        event = self.add(category, name, self.now, 0, {"External id": self.op_id} | (args or {}))
        self.now += category != "user_annotation"
        yield
        event["dur"], self.op_id = self.now - event["ts"], outer

    def range(self, name):
        return self.call(name, "user_annotation")

    def module(self, name):
        return self.call(f"nn.Module: {name}", "python_function")

    def runtime(self, name, duration=LAUNCH_US):
        ids = {"External id": self.op_id, "correlation": 1000 + self.new_id()}
        self.add("cuda_runtime", name, self.now, duration, ids)
        self.now += duration
        return ids

    def run(self, name, duration, ids, stream=COMPUTE, category="kernel", after=0, args=None):
        start = max(self.now, self.free_at.get((self.gpu, stream), 0), after)
        args = ids | {"device": self.gpu, "stream": stream} | (args or {})
        self.add(category, name, start, duration, args, (self.gpu, stream))
        self.free_at[self.gpu, stream] = start + duration

    def op(self, name, duration, dims=(), args=None, kernel=None, **where):
        if self.shapes:
            types = ["c10::BFloat16"] * len(dims)
            args = {"Input Dims": list(dims), "Input type": types} | (args or {})
        with self.call(name, args=args):
            self.now += LAUNCH_US - 1
            ids = self.runtime("cudaLaunchKernel")
            self.run(kernel or f"{name.split(':')[-1]}_kernel", duration, ids, **where)
            self.now += OP_US - 2 * LAUNCH_US

    @contextmanager
    def backward(self, name, sequence):
        outer, self.thread = self.thread, AUTOGRAD
        numbers = {"Sequence number": sequence, "Fwd thread id": 1}
        engine = self.call(f"autograd::engine::evaluate_function: {name}", args=numbers)
        with engine, self.call(name, args=numbers):
            yield
        self.thread = outer

    def gpu_done(self):
        return max([self.now, *self.free_at.values()])

    def synchronize(self, name="cudaStreamSynchronize"):
        self.runtime(name, self.gpu_done() - self.now)

    def all_reduce(self, duration, until=0, group="0", blocks=True):
        """It starts after the work so far, and lasts until its slowest rank is done with it."""
        ready = self.free_at.get((self.gpu, COMPUTE), 0)
        with self.call("record_param_comms"), self.range("nccl:all_reduce"):
            ids = self.runtime("cudaLaunchKernelExC")
            start = max(self.now, ready, self.free_at.get((self.gpu, COMM), 0))
            end = max(start, until) + duration
            name, args = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", {"Process Group Name": group}
            self.run(name, end - start, ids, COMM, after=ready, args=args)
        if blocks:
            self.free_at[self.gpu, COMPUTE] = end

    def trace(self, **members):
        head = {"schemaVersion": 1, "deviceProperties": [H100], "record_shapes": int(self.shapes)}
        return head | members | {"traceEvents": self.events}

    def write(self, path, **members):
        head = json.dumps(self.trace(**members) | {"traceEvents": []})[: -len("]}")]
        path.write_text(head + "\n" + ",\n".join(map(json.dumps, self.events)) + "\n]}\n")
        return path


TOKENS, WIDE, NARROW = 16384, 8192, 2048
# Each layer's kernels in the order of the forward pass: op, module, microseconds, shapes.
LAYER = [
    ("aten::mm", "Linear", 800, [[TOKENS, NARROW], [NARROW, WIDE]]),
    ("aten::gelu", "GELU", 200, [[TOKENS, WIDE]]),
    ("aten::mm", "Linear", 800, [[TOKENS, WIDE], [WIDE, NARROW]]),
]


def train_step(program, loader_us=0, gelu_us=200, pause_us=0, reads_loss=True):
    """A step of a perceptron: 1,600 us and the GELU forward, 3,500 back, 200 to update."""
    with program.range(LOADER):
        program.now += loader_us
    with program.module("MLP_0"):
        for i, (name, module, duration, dims) in enumerate(LAYER):
            with program.module(f"{module}_{i // 2}"):
                duration = gelu_us if module == "GELU" else duration
                program.op(name, duration, dims, {"Sequence number": i, "Fwd thread id": 0})
    if pause_us:
        with program.range("log_metrics"):
            program.now += pause_us
    for i, (name, _, duration, dims) in reversed(list(enumerate(LAYER))):
        with program.backward("MmBackward0" if name == "aten::mm" else "GeluBackward0", i):
            if name == "aten::mm":
                (rows, inner), (_, columns) = dims
                program.op(name, duration, [[rows, columns], [columns, inner]])
                program.op(name, duration, [[inner, rows], [rows, columns]])
            else:
                program.op("aten::gelu_backward", 300, dims * 2)
    with program.range("Optimizer.step#SGD.step"):
        for _ in range(2):
            program.op("aten::add_", 100, [[WIDE, NARROW]] * 2)
    if reads_loss:
        with program.call("aten::item"):
            program.synchronize()


def training(steps=3, marks=True, shapes=True, **settings):
    """Each setting is a value for all steps, or a list of one for each."""
    program = Program(shapes)
    for step in range(steps):
        own = {key: v[step] if isinstance(v, list) else v for key, v in settings.items()}
        if marks:
            with program.range(f"ProfilerStep#{step}"):
                train_step(program, **own)
        else:
            train_step(program, **own)
    return program


if __name__ == "__main__":
    example = training(loader_us=[1500, 1400, 9000], gelu_us=900)
    example.write(ROOT / "docs/examples/profile.json")
