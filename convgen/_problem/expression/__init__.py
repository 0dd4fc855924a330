"""Elementwise expressions: a tree of known operations, parsed from text or traced from Python."""
