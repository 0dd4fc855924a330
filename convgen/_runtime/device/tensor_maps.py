"""Builds the tensor maps that a TMA kernel reads its operands through. See docs/cuda.md."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convgen._errors import TargetError
from convgen._runtime.device.array import DeviceArray
from convgen._runtime.device.base import Device

_BYTES = 128
# A loop over a model meets the same few addresses again, because allocators reuse them.
_REMEMBERED = 64
# Drivers up to this one set a bit in the map of a smaller tensor that CUTLASS clears, as we do.
_FAULTY_DRIVER, _SMALL_TENSOR_BYTES, _FAULTY_BIT = 13010, 128 * 1024, 85

Description = Mapping[str, Any]


class TensorMaps:
    """This makes the last operand of a TMA artifact, for each call."""

    def __init__(self, device: Device, descriptions: Sequence[Description]) -> None:
        _bindings()
        self._names = [each["operand"] for each in descriptions]
        self._cached = functools.lru_cache(_REMEMBERED)(
            functools.partial(_uploaded, device, descriptions)
        )

    def of(self, operands: Mapping[str, DeviceArray], extent: int) -> DeviceArray:
        addresses = tuple(operands[name]._layout.address for name in self._names)
        return self._cached(addresses, max(extent, 1))


def _uploaded(
    device: Device, descriptions: Sequence[Description], addresses: Sequence[int], extent: int
) -> DeviceArray:
    with device:
        maps = [_encoded(*each, extent) for each in zip(descriptions, addresses, strict=True)]
        return device.upload(np.frombuffer(b"".join(maps), np.int8))


def _encoded(description: Description, address: int, extent: int) -> bytes:
    driver, width = _bindings(), description["element_bytes"]
    dims, strides = (_sized(description, name, extent) for name in ("dims", "strides"))
    if "box" in description:
        encode, box = driver.cuTensorMapEncodeTiled, [[*map(driver.cuuint32_t, description["box"])]]
    else:
        encode = driver.cuTensorMapEncodeIm2col
        box = [description[name] for name in ("lower", "upper", "channels", "pixels")]
    status, made = encode(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * width}"),
        len(dims),
        address,
        [*map(driver.cuuint64_t, dims)],
        [*map(driver.cuuint64_t, strides)],
        *box,
        [*map(driver.cuuint32_t, description["element_strides"])],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle((0, 32, 64, 128).index(description["swizzle"])),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise TargetError(
            f"The driver refuses the tensor map {dict(description)} with {status.name}. "
            "Compile with an algorithm that uses no TMA."
        )
    bits = int.from_bytes(ctypes.string_at(made.getPtr(), _BYTES), "little")
    span = width + sum((n - 1) * step for n, step in zip(dims, (width, *strides), strict=True))
    if span < _SMALL_TENSOR_BYTES and driver.cuDriverGetVersion()[1] <= _FAULTY_DRIVER:
        bits &= ~(1 << _FAULTY_BIT)
    return bits.to_bytes(_BYTES, "little")


def _sized(description: Description, name: str, extent: int) -> list[int]:
    fixed = description[name]
    factors = description.get("dynamic", {}).get(name) or [0] * len(fixed)
    return [factor * extent or value for value, factor in zip(fixed, factors, strict=True)]


def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise TargetError(
            "The artifact uses TMA, whose tensor maps need cuda-bindings. "
            "Run `pip install cuda-bindings`, or compile with an algorithm that uses no TMA."
        ) from None
    return driver
