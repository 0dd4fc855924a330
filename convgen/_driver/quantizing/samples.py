"""Checks the samples on which a network is calibrated."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from convgen._frontends.network import Network
from convgen._support.errors import OperandError

# With fewer samples, the ranges say little of other inputs.
LEAST_SAMPLES = 4

Sample = list[Any]


def checked_samples(network: Network, samples: Any) -> list[Sample]:
    """Return each sample as a list of the network's inputs."""
    names = [spec.name for spec in network.inputs]
    if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
        raise OperandError(
            "samples must be a list, with the network's inputs for one call in each."
        )
    listed = []
    for number, sample in enumerate(samples):
        if isinstance(sample, Mapping):
            if sample.keys() != set(names):
                raise OperandError(f"Sample {number} has {list(sample)}, and must have {names}.")
            sample = tuple(sample[name] for name in names)
        arrays = [np.asarray(x) for x in (sample if isinstance(sample, tuple) else (sample,))]
        if len(arrays) != len(names):
            raise OperandError(f"Sample {number} must be a tuple or a dict of {names}.")
        for spec, x in zip(network.inputs, arrays, strict=True):
            if x.ndim != len(spec.shape):
                wanted = f"{spec.name!r} has {len(spec.shape)} axes, with any batch"
                raise OperandError(f"Sample {number} has shape {x.shape}, and {wanted}.")
            if x.dtype.kind == "f" and not np.isfinite(x).all():
                raise OperandError(f"Sample {number} has a NaN or an infinity in {spec.name!r}.")
        listed.append(arrays)
    distinct = {tuple(hash(x.tobytes()) for x in sample) for sample in listed}
    if len(distinct) < LEAST_SAMPLES:
        raise OperandError(
            f"There are {len(distinct)} different samples, and calibration needs {LEAST_SAMPLES}. "
            "Pass real inputs, better some dozens."
        )
    if all(math.prod(x.shape) > 1 and x.min() == x.max() for sample in listed for x in sample):
        raise OperandError("Each sample is one number throughout. Pass real inputs.")
    return listed
