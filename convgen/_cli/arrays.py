"""Operands and results as .npy files."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convgen._cli.command import UsageError
from convgen._problem import TensorSpec
from convgen._problem.dtypes import STORED, packing
from convgen._problem.host import Array
from convgen._problem.packed import pack
from convgen._support.errors import OperandError
from convgen._support.files import failing_to, replace_file


def read_operands(operands: Sequence[TensorSpec], arguments: Sequence[str]) -> list[Any]:
    """Read a file for each operand. An argument is "NAME=FILE", or the next operand's file."""
    specs = {spec.name: spec for spec in operands}
    files, unnamed = {}, []
    for argument in arguments:
        name, _, file = argument.partition("=")
        if file and name in specs:
            files[name] = file
        else:
            unnamed.append(argument)
    if not len(arguments) == len(files) + len(unnamed) == len(specs):
        raise UsageError(f"Give one file for each operand, or none: {', '.join(specs)}.")
    files |= dict(zip([name for name in specs if name not in files], unnamed, strict=True))
    return [_read(Path(files[name]), spec) for name, spec in specs.items()]


def read_samples(path: Path, inputs: Sequence[TensorSpec]) -> list[tuple[Any, ...]]:
    """Read an .npz file with an array for each input, whose first axis counts the samples.

    That axis may stand in the place of a batch of one. A single array may have any name.
    """
    try:
        loaded = np.load(path, allow_pickle=False)
        stacks = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # numpy's and zipfile's errors have no common base
        raise OperandError(f"{path} cannot be read as an .npz file of numbers: {error}") from error
    names = [spec.name for spec in inputs]
    if len(stacks) == len(names) == 1:
        stacks = dict(zip(names, stacks.values(), strict=True))
    if stacks.keys() != set(names) or len({x.shape[:1] for x in stacks.values()} - {()}) != 1:
        raise OperandError(f"{path} must have equally many samples of each of {names}.")
    stacked = ((stacks[s.name], len(s.shape)) for s in inputs)
    return list(zip(*(x[:, None] if x.ndim == rank > 0 else x for x, rank in stacked), strict=True))


def write_result(path: Path, result: Array) -> None:
    with failing_to(f"write {path}", OperandError):
        replace_file(path, as_npy(result))


def as_npy(result: Array) -> bytes:
    contents = io.BytesIO()
    # .npy has no names for ml_dtypes' types, so they are saved as raw bytes. Otherwise it would
    # call f8e5m2 "f1", which numpy cannot read back.
    plain = result if result.dtype.isbuiltin == 1 else result.view(f"V{result.itemsize}")
    np.save(contents, plain, allow_pickle=False)
    return contents.getvalue()


def _read(path: Path, spec: TensorSpec) -> Any:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise OperandError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # numpy parses the header with Python's own tokenizer
        raise OperandError(f"{path} is not a .npy file of numbers: {error}") from error
    if packed := packing(spec.dtype):
        return pack(array, packed.field, packed.block, gemm=spec.column_major)
    dtype = STORED[spec.dtype]
    if array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
