"""How many workgroups of a kernel one core holds at once."""

from convgen._plan.gpu.stage import Staging
from convgen._target.gpu import WARP, registers, shared_memory_each

_MOST = 4


def working_registers(kind: str, copy: str, itemsize: int) -> int:
    """What a computer needs beside its sums, for fragments, addresses and the epilogue."""
    if copy == "sync" or kind == "register":
        return 184
    if kind == "wgmma":
        return 88
    return (88 if copy == "tma" else 120) + 48 * (itemsize == 1)  # bytes may be gathered singly


def resident(staging: Staging, chained: bool) -> int:
    """The workgroups a core that a persistent kernel launches, and so must leave room for."""
    if not staging.persistent or staging.handover or staging.target.kind != "cuda":
        return 1
    need = staging.sum_registers * (1 + chained) + working_registers(
        staging.kind, staging.copy, staging.stages[0].dtype_bytes
    )
    warps, shared_memory = -(-staging.threads // WARP), staging.target.shared_memory or 0
    return max(
        count
        for count in range(1, _MOST + 1)
        if count == 1
        or (
            need <= registers(count * warps * WARP)
            and staging.shared_bytes <= shared_memory_each(shared_memory, count)
        )
    )
