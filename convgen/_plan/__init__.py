"""Every choice made and checked, as plain data. Nothing here imports MLIR."""
