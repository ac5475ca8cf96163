"""The names of element types."""

# gir's name for each type, by the name that NumPy, ml_dtypes and PyTorch share.
DTYPES = {
    "bool": "bool",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{
        f"{sign}int{bits}": f"{sign or 'i'}{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
    },
}


def dtype_name(dtype: object) -> str:
    """Returns the shared name of a type such as torch.float16, numpy.float16 or "float16"."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
