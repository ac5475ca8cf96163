"""Each pass is linear: ten times the ops take at most 12 times the instructions.

Valgrind counts the instructions inside the pipeline alone, so parsing hides no growth.
The graph repeats a layer that gives every pass something to do. The passes for attention and
language models get a Llama instead.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import BIN, report

LAYER = """
  %s0_{i} = slice %x{i}[:, 0:8]
  %s1_{i} = slice %x{i}[:, 8:16]
  %s2_{i} = slice %x{i}[:, 24:32]
  %s3_{i} = slice %x{i}[:, 16:24]
  %cat{i} = concat %s0_{i}, %s1_{i}, %s2_{i}, %s3_{i} {{dim = 1, scope = "layers.{i}"}}
  %wide{i} = slice_scatter {views} {{dim = 1}}
  %a{i} = add %cat{i}, %wide{i}
  %b{i} = add %wide{i}, %cat{i}
  %dead{i} = exp %a{i}
  %q{i} = matmul %a{i}, %w {{scope = "layers.{i}.q"}}
  %k{i} = matmul %a{i}, %v {{scope = "layers.{i}.k"}}
  %gate{i} = sigmoid %q{i}
  %silu{i} = mul %q{i}, %gate{i}
  %c{i} = const {{value = {i}.0}}
  %root{i} = sqrt %c{i}
  %scaled{i} = mul %k{i}, %root{i}
  %flat{i} = reshape %scaled{i} {{shape = [128]}}
  %back{i} = reshape %flat{i} {{shape = [4, 32]}}
  %f{i} = fused_elementwise %b{i} (%p) {{
    %t = tanh %p
    yield %t
  }}
  %g{i} = fused_elementwise %b{i} (%p) {{
    %t = tanh %p
    yield %t
  }}
  %fg{i} = mul %f{i}, %g{i}
  %sum{i} = add %silu{i}, %back{i}
  %x{next} = add %sum{i}, %fg{i}
"""
LAYERS = 200
MESH = ["--mesh=dp=2,tp=2", "--sequence-parallel"]
FOR_LLAMA = {"-eager-attention", "-mask-padding", "-cross-entropy", "-prefill", "-decode"}
FOR_LLAMA |= {"-sdpa", "-dynamic-prefill", "-dynamic-decode"}
SMALL_LIMIT = "-max-param-bytes=1024"


def write_graph(path, layers):
    with open(path, "w") as out:
        out.write("graph @g(%x0: f32[4,32], %w: param f32[32,32], %v: param f32[32,32]) {")
        for i in range(layers):
            views = ", ".join(f"%x{i}[:, {30 - at}:{32 - at}]" for at in range(0, 32, 2))
            out.write(LAYER.format(i=i, next=i + 1, views=views))
        out.write(f"  ret %x{layers}\n}}\n")


def write_llama(path, layers):
    path.write_text(json.dumps({"model_type": "llama", "num_hidden_layers": layers // 10}))


def instructions(flag, path):
    valgrind = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"]
    command = [
        *valgrind,
        "--toggle-collect=gir_pipeline_run",
        BIN / "gopt",
        flag,
        SMALL_LIMIT,
        *(MESH if flag == "-partition" else []),
        path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return int(re.search(r"Collected : (\d+)", done.stderr)[1])


def growth(flag, path):
    counts = []
    for layers in LAYERS, 10 * LAYERS:
        (write_llama if flag in FOR_LLAMA else write_graph)(path, layers)
        counts.append(instructions(flag, path))
    return counts[1] / counts[0]


def main():
    listing = subprocess.check_output([BIN / "gopt", "--list-passes"], text=True)
    flags = [*re.findall(r"^\s*(-[a-z][\w-]*)", listing, re.MULTILINE), "-O"]
    with tempfile.TemporaryDirectory() as folder:
        met = [report(flag, growth(flag, Path(folder, "model")), at_most=12) for flag in flags]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
