"""How a kernel's workgroups fill the multiprocessors of its architecture's largest GPU."""

from dataclasses import dataclass

from convgen._codegen.gpu.launch import Launch
from convgen._support.integers import ceil_div, round_up
from convgen._target import Target
from convgen._target.gpu import WARP, RegisterUse, model_of, registers, shared_memory_each


@dataclass(frozen=True)
class Occupancy:
    """How one kernel fills a GPU. A core is a multiprocessor, which CUDA calls an SM."""

    workgroups: int
    cores: int
    # The workgroups that a core holds at once, and what stops it from holding more.
    resident: int
    limit: str
    # The share of a core's warps that those have.
    warps_share: float
    # The turns that the cores need for all workgroups, and the share of core time that has one.
    waves: float
    cores_share: float
    # None where nothing has assembled the kernel. `resident` then leaves registers out.
    registers: int | None
    spilled_bytes: int | None


def occupancy(launch: Launch, target: Target, used: RegisterUse | None) -> Occupancy:
    model, threads = model_of(target.model), round_up(launch.threads, WARP)
    counts = range(1, model.most_workgroups + 1)
    memory = max(model.shared_memory, target.shared_memory or 0)
    fitting = {
        "the hardware's count": counts,
        "threads": [n for n in counts if n * threads <= model.most_threads],
        "shared memory": [
            n for n in counts if launch.shared_bytes <= shared_memory_each(memory, n)
        ],
        "registers": [n for n in counts if not used or used.registers <= registers(n * threads)],
        "the persistent grid": [launch.resident] if launch.resident else counts,
    }
    limit = min(fitting, key=lambda name: max(fitting[name], default=1))
    resident, shares = max(fitting[limit], default=1), launch.shares
    busiest = ceil_div(shares, model.cores)
    return Occupancy(
        shares,
        model.cores,
        resident,
        limit,
        warps_share=min(resident, busiest) * threads / model.most_threads,
        waves=shares / (resident * model.cores),
        cores_share=shares / max(busiest * model.cores, 1),
        registers=used.registers if used else None,
        spilled_bytes=used.spilled_bytes if used else None,
    )
