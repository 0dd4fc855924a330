"""GPU models: what a workgroup may use on Vulkan and on each CUDA architecture."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from convgen._support.checks import nearest
from convgen._support.errors import TargetError
from convgen._target import cuda_driver
from convgen._target.cpu import KIB

# The consecutive threads that are given a role together, such as loading one tile. On Vulkan they
# need not form a subgroup.
WARP = 32
WARP_GROUP = 4 * WARP
# The most workgroups that a grid may have along x, and along each of y and z.
GRID_LIMITS = {"vulkan": (65535, 65535), "cuda": (2**31 - 1, 65535)}
# A Vulkan feature: cooperative matrices of this M, N and K that multiply f16 into f32.
_COOPERATIVE = re.compile(r"cooperative_matrix_(8|16|32)x(8|16|32)x(8|16|32)")


@dataclass(frozen=True)
class Architecture:
    """The properties of a CUDA architecture that the planner and the code generator use."""

    capability: tuple[int, int]
    shared_memory: int  # the most bytes that one workgroup can opt in to
    ptx_version: int
    # For the architecture's largest GPU: the number of multiprocessors, and the f16 multiply-adds
    # that one of them does in a cycle with `mma.sync`.
    cores: int
    products: int
    # The same GPU's name, clock and memory, and a multiprocessor's f32 multiply-adds in a cycle.
    largest: str
    gigahertz: float
    gigabytes_per_second: int
    f32_lanes: int
    # The most threads and workgroups that a multiprocessor holds at once.
    most_threads: int
    most_workgroups: int
    fast_f64: bool = False


_HOPPER = Architecture((9, 0), 227 * KIB, 84, 132, 1280, "H100", 1.83, 3350, 128, 2048, 32, True)
ARCHITECTURES = {
    "sm_80": Architecture((8, 0), 163 * KIB, 80, 108, 1024, "A100", 1.41, 2039, 64, 2048, 32, True),
    "sm_86": Architecture((8, 6), 99 * KIB, 80, 84, 512, "A40", 1.74, 696, 128, 1536, 16),
    "sm_89": Architecture((8, 9), 99 * KIB, 84, 142, 512, "L40S", 2.52, 864, 128, 1536, 24),
    "sm_90": _HOPPER,
    "sm_90a": _HOPPER,
    "sm_100": Architecture(
        (10, 0), 227 * KIB, 86, 148, 1280, "B200", 1.83, 8000, 128, 2048, 32, True
    ),
    "sm_120": Architecture(
        (12, 0), 99 * KIB, 87, 188, 512, "RTX PRO 6000", 2.6, 1792, 128, 1536, 24
    ),
}
# For each PTX version: the first CUDA version that compiles it, and that version's driver branch.
DRIVERS = {80: (12000, 525), 84: (12040, 550), 86: (12070, 565), 87: (12080, 570)}
# The f16 multiply-adds in a cycle of an H100 multiprocessor with `wgmma`: 989 TFLOP/s at 1.83 GHz.
WGMMA_PRODUCTS = 2048
_VULKAN = Architecture((0, 0), 32 * KIB, 0, 128, 512, "GPU of 128 cores", 1.5, 500, 64, 2048, 16)


class RegisterUse(NamedTuple):
    """What `ptxas` says of a kernel: a thread's registers, and the bytes that it spills."""

    registers: int
    spilled_bytes: int


def model_of(model: str) -> Architecture:
    """Return a model's architecture. Vulkan has no models, and counts as a large, old GPU."""
    return ARCHITECTURES.get(model, _VULKAN)


def has_tma(model: str) -> bool:
    return model_of(model).capability >= (9, 0)


def shared_memory_each(most: int, workgroups: int) -> int:
    """Divide a core's shared memory among resident workgroups. CUDA reserves 1 KiB for each."""
    return ((most + KIB) // workgroups - KIB) // 128 * 128 if workgroups > 1 else most


def cooperative_shape(features: Iterable[str]) -> tuple[int, int, int] | None:
    match = next(filter(None, map(_COOPERATIVE.fullmatch, features)), None)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


def registers(threads: int) -> int:
    """Return the most registers per thread, when warps share four register files of 16,384."""
    return min(255, 16384 // WARP // -(-threads // (4 * WARP)) // 8 * 8)


def runs_on(model: str, capability: tuple[int, int]) -> bool:
    """Say whether a GPU runs a model's PTX. A model ending in "a" needs its exact capability."""
    needed = ARCHITECTURES[model].capability
    return capability == needed if model.endswith("a") else capability >= needed


def vulkan_defaults(model: str, features: frozenset[str]) -> dict[str, Any]:
    if model:
        raise TargetError(
            f"target='vulkan:{model}' names a model, and Vulkan has none. "
            "Use 'vulkan', or describe the device with Target('vulkan', shared_memory=...)."
        )
    if len(features) > 1 or (features and not cooperative_shape(features)):
        raise TargetError(
            f"features={sorted(features)} would go unused. Vulkan kernels use one shape of "
            "cooperative matrices, such as 'cooperative_matrix_16x16x16', and nothing else."
        )
    limits = {"shared_memory": 32 * KIB, "max_threads": 256, "subgroup_size": None}
    return limits | {"features": tuple(features)}


def cuda_defaults(model: str, features: frozenset[str]) -> dict[str, Any]:
    """Return an architecture's `Target` fields. No model means this machine's first GPU."""
    if features:
        raise TargetError(
            f"features={sorted(features)} would go unused: the model says which instructions "
            "a CUDA GPU has. Leave features=()."
        )
    if model and model not in ARCHITECTURES:
        hint = nearest(model, ARCHITECTURES)
        raise TargetError(f"Unknown CUDA model {model!r}.{hint} Known: {', '.join(ARCHITECTURES)}.")
    model, shared_memory = (model, ARCHITECTURES[model].shared_memory) if model else installed(0)
    limits = {"shared_memory": shared_memory, "max_threads": 1024, "subgroup_size": WARP}
    return {"name": f"cuda:{model}", **limits}


def installed(ordinal: int) -> tuple[str, int]:
    """Return the newest model that an installed CUDA GPU runs, and the GPU's shared memory."""
    present = cuda_driver.cuda_limits(ordinal)
    usable = [name for name in ARCHITECTURES if runs_on(name, present.capability)]
    if not usable:
        raise TargetError("This machine's GPU is older than sm_80. Use target='vulkan'.")
    return usable[-1], present.shared_memory
