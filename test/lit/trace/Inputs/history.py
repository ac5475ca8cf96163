"""history.py WORD...: writes a snapshot of four blocks of 100 MiB, two of which are freed, and then
a request for 180 MiB that fails with 50 MiB free on the GPU. Each word changes that, or is an
action to skip."""

import pickle
import sys

MIB = 2**20
words = sys.argv[1:]
size, addresses = 100 * MIB, [2**40 + i * 2**30 for i in range(4)]
# Two segments, each half in use, so that neither can be given back.
addresses[1], addresses[3] = addresses[0] + size, addresses[2] + size
actions = [("segment_alloc", address, 2 * size) for address in addresses[::2]]
actions += [("alloc", address, size) for address in addresses]
actions += [
    (free, a, size) for a in addresses[::2] for free in ("free_requested", "free_completed")
]
history = [{"action": a, "addr": at, "size": n} for a, at, n in actions if a not in words]
request = 300 if "large" in words else 180
free = 9000 if "limited" in words else 50
history.append({"action": "oom", "size": request * MIB, "device_free": free * MIB})
blocks = [{"size": size, "state": state} for state in ("inactive", "active_allocated")]
segment = {"device": 0, "total_size": 2 * size, "allocated_size": size, "blocks": blocks}
segment |= {"is_expandable": "expandable" in words, "segment_pool_id": (0, "graph" in words)}
segments = [segment | {"address": address} for address in addresses[::2]]
if "late" in words:
    history = history[-3:]
snapshot = {"segments": segments, "device_traces": [history]}
if "pinned" in words:
    snapshot = {"segments": [], "host_segments": segments, "host_traces": history[:-1]}
sys.stdout.buffer.write(pickle.dumps(snapshot))
