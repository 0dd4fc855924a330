"""Builds the payload from a plan: the grid, stages and fills around linalg ops, and the host."""
