"""Emits the loops of the direct method."""
