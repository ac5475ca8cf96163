"""What the tests of the families share: transformers, and a test for each case in families/.

GIR_DRAWS sets how many configs of each type are drawn.
"""

import importlib.util
import os
import sys
import unittest
import warnings

import harness

torch = harness.peer("torch")
transformers = harness.peer("transformers")
sys.path.append(str(harness.shared("configs/reference")))
reference = harness.peer("make_expected")  # It defines the figures.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

DRAWS = int(os.environ.get("GIR_DRAWS", "2"))
BATCH, SEQ = 2, 12


def settings_class(case):
    return transformers.CONFIG_MAPPING[case.built_as or case.type]


def token_dims(model):
    has_text = model.main_input_name == "input_ids" or model.can_generate()
    if has_text or type(model).__name__ == "WhisperModel":
        return {"batch": BATCH, "seq": SEQ}
    return {"batch": BATCH}


class Family(unittest.TestCase):
    def setUp(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))

    def require(self, case):
        if case.needs and not importlib.util.find_spec(case.needs):
            self.skipTest(f"transformers builds {case.type} with {case.needs}, which is missing")

    @classmethod
    def add_tests(cls, check, cases):
        for case in cases:
            name = f"test_{case.type.replace('-', '_')}__{check.__name__}"
            setattr(cls, name, lambda self, case=case: check(self, case))
