"""Emits the loops of fused Winograd."""

from convgen._cpu.methods.winograd.emit import gemm  # noqa: F401
