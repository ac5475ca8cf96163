"""The kernels that nvcc compiled move 16 bytes at a time. It takes the folder of their PTX."""

import re
import sys
import unittest
from pathlib import Path

FOLDER = Path(sys.argv.pop(1))
VECTOR = r"\.global(\.nc)?\.(v4\.[a-z]32|v2\.[a-z]64)"
MOVERS = ["gather", "overwrite", "softmax", "softmax_grad", "norm", "norm_grad"]
SCATTERS = [f"scatter_{size}" for size in (1, 2, 4, 8)]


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


if __name__ == "__main__":
    unittest.main()
