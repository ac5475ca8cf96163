"""Writes a small snapshot: one old block, and a segment that comes and goes around a new one."""

import collections
import pickle
import sys


def frames(*files):
    return [{"filename": file, "line": 7, "name": "f"} for file in files]


old = {
    "size": 1024,
    "requested_size": 1000,
    "state": "active_allocated",
    "frames": frames("old.py"),
}
segment = {"device": 1, "address": 2**63, "total_size": 2048, "allocated_size": 1024}
stack = frames("CUDACachingAllocator.cpp", "/lib/torch/nn/linear.py", "/work/model.py")
actions = [
    {"action": "segment_alloc", "addr": 4096, "size": 8192},
    {"action": "alloc", "addr": 4096, "size": 4120, "frames": stack},
    {"action": "free_requested", "addr": 4096, "size": 4120},
    {"action": "oom", "size": 2**40},
    {"action": "free_completed", "addr": 4096, "size": 4120},
    {"action": "segment_free", "addr": 4096, "size": 8192},
]
snapshot = {"segments": [segment | {"blocks": [old]}], "device_traces": [[], actions]}
choices = {"plain": snapshot, "object": collections.OrderedDict(snapshot), "other": {"a": 1}}
sys.stdout.buffer.write(pickle.dumps(choices[sys.argv[1]]))
