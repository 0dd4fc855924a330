"""The MLIR that all CPU methods share, and the steps of a compile for a CPU."""

from collections.abc import Callable
from typing import Any

from convgen._codegen.cpu.emit import borders, panels, split_k_reduce  # noqa: F401 (they register steps)
from convgen._codegen.cpu.emit.executable import link_memory
from convgen._codegen.cpu.emit.fused_decode import fuse_decoding
from convgen._codegen.cpu.emit.microkernel import unroll_into_registers
from convgen._codegen.cpu.emit.module import staged
from convgen._codegen.cpu.emit.rounding import round_by_adding
from convgen._codegen.cpu.planner import plan
from convgen._target import Target

__all__ = ["PREPARATIONS", "plan", "rewrites", "staged"]

PREPARATIONS = fuse_decoding, link_memory


def rewrites(target: Target) -> list[Callable[[Any], None]]:
    can_round = not {"sse4.1", "neon"}.isdisjoint(target.features)
    return [unroll_into_registers] if can_round else [unroll_into_registers, round_by_adding]
