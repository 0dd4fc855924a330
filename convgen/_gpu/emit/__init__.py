"""The MLIR that all GPU methods share: memory, the grid, the epilogue and the rewrites."""
