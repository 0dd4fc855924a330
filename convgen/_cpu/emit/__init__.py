"""The MLIR that all CPU methods share, and the steps of a compile for a CPU."""

from convgen._cpu.emit import panels, split_k_reduce  # noqa: F401 (they register their steps)
from convgen._cpu.emit.microkernel import unroll_into_registers
from convgen._cpu.emit.module import payload
from convgen._cpu.emit.schedule import script
from convgen._cpu.planner import plan

__all__ = ["REWRITES", "payload", "plan", "script"]

REWRITES = (unroll_into_registers,)
