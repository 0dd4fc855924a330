"""The MLIR that all CPU methods share: memory, stages, the microkernel and threads."""

from convgen._cpu.emit import panels, split_k_reduce  # noqa: F401 (they register their steps)
