"""The MLIR that all GPU methods share, and the steps of a compile for a GPU."""

from collections.abc import Callable
from typing import Any

from convgen._codegen.gpu.emit import borders, repack, split_k_reduce  # noqa: F401 (they register kernels)
from convgen._codegen.gpu.emit.mma import lower_to_fragments
from convgen._codegen.gpu.emit.module import staged
from convgen._codegen.gpu.emit.promote import promote_to_registers
from convgen._codegen.gpu.emit.register_tiles import unroll_register_tiles
from convgen._codegen.gpu.emit.shared_memory import flatten_shared_memory, fuse_unswizzling
from convgen._codegen.gpu.planner import plan
from convgen._target import Target

__all__ = ["PREPARATIONS", "plan", "rewrites", "staged"]

PREPARATIONS = (fuse_unswizzling,)


def rewrites(_: Target) -> list[Callable[[Any], None]]:
    return [unroll_register_tiles, lower_to_fragments, promote_to_registers, flatten_shared_memory]
