"""Emits the loops of fused Winograd."""
