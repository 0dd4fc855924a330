"""Quantises a model with ONNX Runtime's own tool, as its users would."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from onnxruntime import quantization


def quantised(model: bytes, *samples: Any, form: str = "QDQ", **options: Any) -> bytes:
    """Return the model with u8 activations and i8 weights, calibrated on samples of its input."""

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        left = ({"x": x} for x in samples)

        def get_next(self) -> Any:
            return next(self.left, None)

    # With weights of 8 bits, ONNX Runtime's sums saturate on a CPU that has no VNNI.
    how = {
        "per_channel": True,
        "reduce_range": True,
        "activation_type": quantization.QuantType.QUInt8,
    }
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "f32.onnx")).write_bytes(model)
        target, kind = Path(folder, "int8.onnx"), quantization.QuantFormat[form]
        logging.disable(logging.WARNING)  # its advice to prepare the model first
        try:
            quantization.quantize_static(source, target, Samples(), kind, **how | options)
        finally:
            logging.disable(logging.NOTSET)
        return target.read_bytes()
