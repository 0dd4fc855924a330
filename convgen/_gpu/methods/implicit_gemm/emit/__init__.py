"""Emits the loops of implicit GEMM."""

from convgen._gpu.methods.implicit_gemm.emit import mainloop, schedule  # noqa: F401
