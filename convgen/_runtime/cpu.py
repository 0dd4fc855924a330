"""Runs a program on a CPU, on the caller's own arrays wherever they lie as its code needs."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from convgen._problem import TensorSpec
from convgen._problem.dtypes import STORED
from convgen._program.header import Header
from convgen._program.job import MAX_THREADS, Table
from convgen._runtime.arrays import (
    CACHE_LINE,
    Array,
    address_of,
    aligned_bytes,
    as_numpy,
    check_writable,
    dense_copy,
    empty,
    is_dense,
    operand_array,
    refuse_stream,
    stored,
)
from convgen._runtime.call import Legs, SizedCall, Sizer
from convgen._runtime.growing import GrowingCalls
from convgen._runtime.native import Entry, Starter
from convgen._runtime.team import Parallel
from convgen._runtime.workspaces import WORKSPACES
from convgen._support.checks import Checks
from convgen._support.cores import usable_cores
from convgen._support.errors import TargetError
from convgen._target.cpu import missing_features

# Makes a call whose addresses are given already. It may be given its `Legs`.
Start = Callable[..., None]
_REMEMBERED_SIZES = 256


def checked_threads(header: Header, device: str | None, threads: int | None) -> int:
    """Check that this CPU can run a program, and return the most threads that it may use."""
    if missing := missing_features(header.target.features, header.uses_amx):
        raise TargetError(
            f"The artifact was compiled for {header.target}, and this CPU lacks "
            f"{missing}. Compile it here, or for a target that this CPU has."
        )
    if device not in (None, "cpu"):
        raise TargetError(f"device={device!r} cannot run an artifact for {header.target}.")
    if threads is None:
        threads = min(usable_cores(), MAX_THREADS)
    if Checks(TargetError).integer("threads", threads, least=1) > MAX_THREADS:
        raise TargetError(f"threads={threads} must be at most {MAX_THREADS}.")
    return int(threads)


class CpuRunner:
    """A program that is loaded for a CPU, with its block of weights and any bound inputs."""

    def __init__(
        self,
        header: Header,
        entry: Entry,
        threads: int,
        weights: Array,
        table: Table = Table.MAIN,
        bound: Mapping[int, Array] | None = None,
    ) -> None:
        self.header, self._entry, self._threads = header, entry, threads
        self._weights, self._table, self._bound = weights, table, dict(bound or {})
        self._open = [number for number in range(len(header.inputs)) if number not in self._bound]
        self._residual = header.kernel and header.kernel.residual
        self._growing = GrowingCalls(header, entry, weights) if header.data_sizes else None
        # This must not refer to the runner, whose weights would then wait for the collector.
        make = functools.partial(_starter, header, entry, table, weights, self._bound)
        self._starters = functools.lru_cache(_REMEMBERED_SIZES)(make)
        WORKSPACES.free_with(self)

    def run(
        self,
        sizer: Sizer,
        given: Sequence[Any],
        out: Sequence[Any],
        stream: Any = None,
        legs: Legs | None = None,
    ) -> list[Any]:
        refuse_stream(stream)
        call = sizer(given, out)
        inputs = {n: self._input(call.inputs[n], x) for n, x in zip(self._open, given, strict=True)}
        specs, targets, outputs = dict[int, TensorSpec](), dict[int, Array](), dict[int, Array]()

        def output(number: int, spec: TensorSpec) -> Array:
            specs[number] = spec
            if out:
                target = targets[number] = stored(spec, out[number], "out")
                if self._can_write(target, inputs, outputs.values()):
                    return outputs.setdefault(number, target)
            return outputs.setdefault(number, self._empty(spec))

        addresses, legs = list(map(address_of, inputs.values())), legs or call.legs
        if self._growing:
            self._growing.run(call.values, addresses, output, legs, self._threads)
        else:
            addresses += [address_of(output(*pair)) for pair in enumerate(call.outputs)]
            self.starter(call.values)(addresses, None, legs)
        for number, target in targets.items():
            if target is not outputs[number]:
                np.copyto(target, outputs[number])
        return list(out) or [
            x.mT if specs[n].column_major else x for n, x in sorted(outputs.items())
        ]

    def bind(
        self, sizer: Callable[[Mapping[int, Any]], SizedCall], given: Mapping[int, Any]
    ) -> CpuRunner:
        kernel, call, weights, table = self.header.kernel, sizer(given), self._weights, self._table
        assert kernel
        bound = dict(self._bound)
        for number, value in given.items():
            array, is_read = self._input(call.inputs[number], value), True
            if number == kernel.packed_input:
                weights, table = aligned_bytes(kernel.packed_bytes), Table.PACKED
                ports = [address_of(array) * (n == number) for n in range(len(self.header.ports))]
                self.pack(ports, weights, 1)
                is_read = kernel.rereads_packed_input
            bound[number] = dense_copy(array) if is_read else aligned_bytes(0)
        return CpuRunner(self.header, self._entry, self._threads, weights, table, bound)

    def pack(self, addresses: Sequence[int], weights: Array, steps: int) -> None:
        """Pack a kernel's weights, at `addresses`, into `weights`, or a network's from there."""
        values = [0] * len(self.header.variables) if self.header.kernel else []
        threads = min(self._threads, self.header.useful_threads or MAX_THREADS)
        self._entry.starter(
            Table.PACK, address_of(weights), values, threads, len(addresses), steps
        )(addresses)

    def to_device(self, array: Any) -> Array:
        return np.array(as_numpy("array", array))

    def starter(self, values: tuple[int, ...]) -> Starter:
        """Prepare the calls of this size, which take the addresses of the ports that are open."""
        return self._starters(values, min(self._threads, self._useful_threads(values)))

    def ready(
        self,
        addresses: Sequence[int],
        values: tuple[int, ...],
        threads: int,
        parallel: Parallel | None = None,
    ) -> Start:
        """Prepare one call.

        With `parallel` it runs on that OpenMP runtime's team of `threads`: on all of it or on the
        caller alone, as asking for a part would make the runtime end its other workers.
        """
        useful = self._useful_threads(values)
        if not parallel or useful == 1 or threads == 1:
            threads, parallel = min(threads, useful), None
        return functools.partial(self._starters(values, threads), list(addresses), parallel)

    def _useful_threads(self, values: Sequence[int]) -> int:
        useful, share = self.header.useful_threads or MAX_THREADS, self.header.threads_per_extent
        return useful if share is None else min(useful, 1 + int(math.prod(values) * share))

    def _input(self, spec: TensorSpec, value: Any) -> Array:
        if self._is_usable(array := operand_array(spec, value)):
            return array
        return dense_copy(array, self._entry.aligns_ports)

    def _empty(self, spec: TensorSpec) -> Array:
        return empty(spec.storage_shape, STORED[spec.dtype], self._entry.aligns_ports)

    def _is_usable(self, array: Array) -> bool:
        return is_dense(array) and not (self._entry.aligns_ports and address_of(array) % CACHE_LINE)

    def _can_write(self, out: Array, inputs: Mapping[int, Array], outputs: Iterable[Array]) -> bool:
        """Check an `out`, and say whether the program can write it where it lies."""
        check_writable(out)
        if not self._is_usable(out):
            return False
        for number, array in inputs.items():
            is_in_place = number == self._residual and address_of(array) == address_of(out)
            if not is_in_place and np.may_share_memory(out, array):
                return False
        return not any(np.may_share_memory(out, array) for array in outputs)


def _starter(
    header: Header,
    entry: Entry,
    table: Table,
    weights: Array,
    bound: Mapping[int, Array],
    values: tuple[int, ...],
    threads: int,
) -> Starter:
    ports = range(len(header.ports))
    start = entry.starter(
        table, address_of(weights), values, threads, len(ports), len(header.steps)
    )
    if not bound:
        return start
    given = [*(number for number in ports if number not in bound), *bound]
    in_order, fixed = (
        operator.itemgetter(*map(given.index, ports)),
        list(map(address_of, bound.values())),
    )

    def start_bound(addresses: list[int], *how: Any, _alive: object = (weights, bound)) -> None:
        start(in_order(addresses + fixed), *how)

    return start_bound
