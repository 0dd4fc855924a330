"""Emits the loops of the depthwise method."""
