"""Checks and runs the ONNX files that gopt writes, with onnx and onnxruntime."""

import harness

np = harness.peer("numpy")
onnx = harness.peer("onnx")
onnxruntime = harness.peer("onnxruntime")


def session(path, optimize=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def run(loaded, inputs):
    """The outputs by name."""
    names = [output.name for output in loaded.get_outputs()]
    return dict(zip(names, loaded.run(None, inputs), strict=True))


def export(source, target, *flags):
    """Writes a model, checks it strictly, and gives it without its external data."""
    harness.run("gopt", source, *flags, "-o", target)
    onnx.checker.check_model(str(target), full_check=True)
    return onnx.load(target, load_external_data=False)


def opset_of(model):
    return next(entry.version for entry in model.opset_import if entry.domain == "")
