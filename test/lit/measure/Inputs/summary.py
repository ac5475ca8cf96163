"""Prints the parts of a gcost --json report, read from standard input, that the tests check."""

import json
import sys

report = json.load(sys.stdin)
total = report["total"]
print("source", report["source"], "on", report["device"])
print(*(f"{key}={total[key]}" for key in ("measured_ops", "cached_ops", "unmeasured_ops")))
print("time", total["time_us"])
for op in report["ops"]:
    for phase in "fwd", "bwd":
        if phase in op:
            measured = op[phase].get("measured")
            timed = measured and op[phase]["time_us"] > 0
            print(op["name"], phase, f"held={measured['held_bytes']}" if timed else "untimed")
