"""NumPy's arrays, on their way into and out of a run."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DTYPES, dtype_name
from ._errors import UsageError
from ._subjects import is_instance

NUMPY_NAMES = {ours: theirs for theirs, ours in DTYPES.items()}
# NumPy lacks these types, so without ml_dtypes their elements are opaque bytes, as in a .npy file.
OPAQUE = {"bf16": "V2", "f8e4m3": "V1", "f8e5m2": "V1"}


def pack(name: str, value: Any) -> tuple[str, str, bytes, object]:
    """Copies the elements only if they are not in the order and the alignment that C needs."""
    if not isinstance(name, str):
        raise UsageError(f"inputs are given by name, not by {type(name).__name__}")
    is_tensor = is_instance(value, "torch", "Tensor")
    array = _bits_of(value) if is_tensor else np.asarray(value)
    given = dtype_name(value.dtype) if is_tensor else array.dtype.name
    dtype = "bf16" if array.dtype == np.dtype("V2") else DTYPES.get(given)
    if dtype is None:
        raise UsageError(f"the input '{name}' has the dtype {given}, which gir cannot run")
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    elements = np.require(array, native, ["C_CONTIGUOUS", "ALIGNED"]).reshape(-1).view(np.uint8)
    return name, dtype, np.array(array.shape, np.int64).tobytes(), elements


def _bits_of(tensor: Any) -> Any:
    """PyTorch converts neither a tensor that needs a gradient nor the types that NumPy lacks."""
    if tensor.is_floating_point():
        integer = getattr(importlib.import_module("torch"), f"int{8 * tensor.element_size()}")
        tensor = tensor.detach().view(integer)
    return tensor.numpy(force=True)


def unpack(dtype: str, shape: list[int], elements: bytearray) -> NDArray[Any]:
    if dtype not in NUMPY_NAMES:  # Integers of fewer than 8 bits stay packed.
        return np.frombuffer(elements, np.uint8)
    numpy_dtype: Any = OPAQUE.get(dtype, NUMPY_NAMES[dtype])
    if dtype in OPAQUE and importlib.util.find_spec("ml_dtypes"):
        numpy_dtype = getattr(importlib.import_module("ml_dtypes"), NUMPY_NAMES[dtype])
    array: NDArray[Any] = np.frombuffer(elements, numpy_dtype)
    return array.reshape(shape)
