"""Emits the loops of implicit GEMM."""
