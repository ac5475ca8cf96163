"""The moves and registers of the kernels that nvcc compiled. It takes the folder of their PTX."""

import re
import struct
import sys
import unittest
from pathlib import Path

FOLDER = Path(sys.argv.pop(1))
VECTOR = r"\.global(\.nc)?\.(v4\.[a-z]32|v2\.[a-z]64)"
MOVERS = ["gather", "overwrite", "softmax", "softmax_grad", "norm", "norm_grad"]
SCATTERS = [f"scatter_{size}" for size in (1, 2, 4, 8)]
# At most, on sm_80 and sm_90, in the eights that an SM hands out.
REGISTERS = {
    "avg_pool": (56, 56),
    "avg_pool_grad": (64, 56),
    "blend": (48, 48),
    "combine": (40, 40),
    "conv": (72, 64),
    "conv_integers": (80, 72),
    "conv_transpose": (72, 64),
    "conv_weight_grad": (72, 64),
    "count_groups": (24, 24),
    "gather": (64, 64),
    "max_pool": (64, 64),
    "merge": (56, 64),
    "multiply_integers": (48, 48),
    "norm": (88, 96),
    "norm_grad": (96, 96),
    "norm_grad_partials": (112, 112),
    "norm_partials": (64, 64),
    "overwrite": (64, 64),
    "pick_keys": (112, 112),
    "place_groups": (32, 32),
    "rank": (40, 40),
    "recurrence": (48, 40),
    "recurrence_grad": (88, 88),
    "reduce_floats": (64, 64),
    "reduce_integers": (48, 48),
    "remap": (40, 40),
    "scan_floats": (48, 48),
    "scan_integers": (56, 56),
    "scatter_1": (120, 120),
    "scatter_2": (80, 80),
    "scatter_4": (80, 80),
    "scatter_8": (80, 80),
    "select": (64, 64),
    "softmax": (72, 72),
    "softmax_grad": (80, 80),
    "sparse_attention": (56, 64),
    "sparse_attention_grad": (88, 88),
    "sum_groups": (32, 32),
}


def registers_in(cubin):
    """By kernel. A cubin is an ELF file, whose .nv.info has a record of each one's registers."""
    (table,), (count, names) = (
        struct.unpack_from("<Q", cubin, 40),
        struct.unpack_from("<2H", cubin, 60),
    )
    headers = [struct.unpack_from("<I20x2Q", cubin, table + 64 * i) for i in range(count)]

    def text(strings, at):
        return strings[at : strings.index(0, at)].decode()

    contents = [cubin[start : start + size] for _, start, size in headers]
    sections = {
        text(contents[names], h[0]): data for h, data in zip(headers, contents, strict=True)
    }
    symbols = [name for (name,) in struct.iter_unpack("<I20x", sections[".symtab"])]
    records = re.findall(rb"\x04\x2f\x08\0(.{8})", sections[".nv.info"], re.DOTALL)
    return {
        text(sections[".strtab"], symbols[symbol]).removeprefix("gir_"): registers
        for symbol, registers in struct.iter_unpack("<2I", b"".join(records))
    }


class Ptx(unittest.TestCase):
    def test_vector_loads_and_stores(self):
        paths = list(FOLDER.glob("kernels*.ptx"))
        self.assertTrue(paths)
        for path in paths:
            kernels = {text.split("(")[0]: text for text in path.read_text().split(".entry gir_")}
            for name in MOVERS + SCATTERS:
                with self.subTest(path=path.name, kernel=name):
                    self.assertTrue(re.search("ld" + VECTOR, kernels[name]))
                    self.assertTrue(re.search("st" + VECTOR, kernels[name]))
            for name in SCATTERS:
                size = re.search(r"_param_0\[(\d+)\]", kernels[name]).group(1)
                self.assertLessEqual(int(size), 4096)

    def test_registers(self):
        for column, architecture in enumerate((80, 90)):
            with self.subTest(architecture=architecture):
                path = next(FOLDER.glob(f"kernels*_{architecture}.cubin"), None)
                if not path:
                    self.skipTest("GIR_CUDA_ARCHITECTURES leaves it out")
                found = registers_in(path.read_bytes())
                self.assertEqual(found.keys(), REGISTERS.keys())
                grown = {name: n for name, n in found.items() if n > REGISTERS[name][column]}
                self.assertEqual(grown, {})


if __name__ == "__main__":
    unittest.main()
