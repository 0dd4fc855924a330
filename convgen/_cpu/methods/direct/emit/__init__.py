"""Emits the loops of the direct method."""

from convgen._cpu.methods.direct.emit import convolution, gemv  # noqa: F401
