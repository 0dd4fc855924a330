"""The named activations, as the reference computes them. `_mlir/activations.py` emits them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convgen._problem.host import Array

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


class Activation(NamedTuple):
    reference: Callable[[Array], Array]
    # Whether it takes so few instructions that a CPU kernel repeats them for every register.
    is_cheap: bool = False


ACTIVATIONS = {
    "relu": Activation(lambda x: np.maximum(x, 0), is_cheap=True),
    "relu6": Activation(lambda x: np.clip(x, 0, 6), is_cheap=True),
    "gelu": Activation(lambda x: x / 2 * _erfc(-x / math.sqrt(2))),
    "gelu_tanh": Activation(
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "silu": Activation(lambda x: x / (1 + np.exp(-x))),
    "sigmoid": Activation(lambda x: 1 / (1 + np.exp(-x))),
    "tanh": Activation(np.tanh),
}
IDENTITY = Activation(lambda x: x, is_cheap=True)
