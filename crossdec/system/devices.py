"""The device and number format that a model runs on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from crossdec.errors import InputError

MATMUL_SIZE = 8192
LARGEST_SCALE = 16  # a batch of this size holds about a thousand sentences


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or else the best one present. Apple's MPS is used only if it is named."""
    best = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if name is None:
        return best if best and best.type != "mps" else torch.device("cpu")
    present = ["cpu"]
    if best is not None:
        present += [best.type, *(f"{best.type}:{index}" for index in range(torch.accelerator.device_count()))]
    if str(name) not in present:
        raise InputError(f"There is no device {name} here; choose one of {', '.join(present)}.")
    return torch.device(name)


def choose_dtype(name: str | torch.dtype | None = None) -> torch.dtype:
    """Return the named number format, or else float32."""
    return getattr(torch, name) if isinstance(name, str) else name or torch.float32


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for matmuls in bfloat16. Without them these are slow."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_mkldnn = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return is_mkldnn and torch.cpu._is_avx512_bf16_supported()


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Measure the floating-point operations a second of a large matmul."""
    x, seconds = torch.full((MATMUL_SIZE, MATMUL_SIZE), 1 / 3, device=device, dtype=dtype), []
    for _ in range(5):  # the first few load the kernel and raise the clock
        start = time.perf_counter()
        (x @ x)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * MATMUL_SIZE**3 / min(seconds)


def batch_scale(device: torch.device, batch_bytes: float) -> int:
    """Return how many of a CPU's batches the device should take as one, within half of its free memory."""
    if device.type != "cuda":
        return 1
    free, _ = torch.cuda.mem_get_info(device)
    return min(max(int(free / 2 / batch_bytes), 1), LARGEST_SCALE)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Keep SDPA from choosing cuDNN, which builds an execution plan for each new shape of batch.

    The switch is global, so of several threads only one that found it on turns it back on.
    """
    backends = torch.backends.cuda
    is_on = backends.cudnn_sdp_enabled() and backends.math_sdp_enabled()  # or the program has chosen cuDNN
    if is_on:
        backends.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        if is_on:
            backends.enable_cudnn_sdp(True)
