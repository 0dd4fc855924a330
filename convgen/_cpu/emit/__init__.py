"""The MLIR that all CPU methods share: memory, stages, the microkernel and threads."""
