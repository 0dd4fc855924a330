"""Emits the loops of the depthwise method."""

from convgen._codegen.cpu.methods.depthwise.emit import dots, staged, unstaged  # noqa: F401
