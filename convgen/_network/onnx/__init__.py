"""Imports ONNX. This package needs the extra `convgen[onnx]`."""

from convgen._network.onnx.importer import import_model

__all__ = ["import_model"]
