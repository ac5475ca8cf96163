"""Prints each op's record from gcost's JSON on one line, and checks that total is fwd plus bwd."""

import json
import math
import sys

MEMORY = ("activation", "parameter", "temp", "buffer")


def figures(record):
    return [record["flops"], *(record["memory"][key] for key in MEMORY)]


for op in json.load(sys.stdin)["ops"]:
    fwd, bwd = figures(op["fwd"]), figures(op["bwd"])
    assert figures(op["total"]) == [a + b for a, b in zip(fwd, bwd, strict=True)], op
    assert math.isclose(op["total"]["time_us"], op["fwd"]["time_us"] + op["bwd"]["time_us"]), op
    kept = (f"{key}={','.join(op['fwd_' + key])}" for key in ("in", "buffer", "out"))
    print(f"{op['name']}: fwd", *fwd, "bwd", *bwd, *kept)
