"""Small ragged problems, and blocks that cut them several times along each side."""

from convgen import Blueprint, Conv, Gemm

PASSES = ("forward", "backward_data", "backward_weight", "gemm")
INSTRUCTIONS = {"register": "fma", "cmma": "wmma.mma", "mma": "mma.sync", "wgmma": "wgmma.mma"}
_BLOCKS = {
    "register": {"partition": (2, 1, 4), "stage": (8, 8, 1)},
    "cmma": {"partition": (2, 1, 2), "stage": (2, 2, 1)},
    "mma": {"partition": (2, 2, 2), "stage": (2, 2, 1)},
    "wgmma": {"tile": (64, 32, 16), "partition": (1, 1, 4), "stage": (1, 1, 1)},
}


def layer(op="forward", **fields):
    shape = {"batch": 3, "in_channels": 24, "out_channels": 40, "size": (9, 5)}
    return Conv(op=op, **shape | {"kernel": (3, 2), "padding": 1, "dtype": "f16"} | fields)


def ragged(name, **fields):
    if name == "gemm":
        return Gemm(70, 72, 200, **{"dtype": "f16"} | fields)
    return layer(name, **fields)


def blueprint(kind, algorithm=None, **fields):
    return Blueprint(tile_kind=kind, algorithm=algorithm, **_BLOCKS[kind] | {"depth": 3} | fields)
