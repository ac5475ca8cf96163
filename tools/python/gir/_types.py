"""Types for the parts of a report that programs read most. The manual describes each key."""

from typing import TypedDict


class Total(TypedDict):
    """A model's totals. A profile's has only `time_us` and `kernels`."""

    flops: int
    matmul_flops: int
    bytes_moved: int
    params: int
    active_params: int
    param_bytes: int
    saved_bytes: int
    peak_bytes: int
    overhead_bytes: int
    needed_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    kernels: int
    opaque_ops: int
    time_us: float
    time_low_us: float
    time_high_us: float
    comm_us: float
    bound: str
    bound_time_us: dict[str, float]
    fits: bool | None


class Serving(TypedDict):
    """A server under load. The first four keys are there only with the options that they answer."""

    users: int
    rate: float
    keeps_up: bool
    usd_per_million_tokens: float
    max_users: int
    ttft_us: float
    ttft_p99_us: float
    tpot_us: float
    tpot_p99_us: float
    request_us: float
    request_p99_us: float
    tokens_per_second: float
    requests_per_second: float
    open_requests: float
    running_requests: float
    preemptions_per_request: float
    prompt_share: float
    kv_cache_bytes: int
    limited_by: str
    mesh: str
    command: str
    overheads: list[float]
