"""A loaded network. One call of its module runs all its steps, with no Python between them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import iree.runtime as rt
import numpy as np

from convgen._errors import OperandError
from convgen._network.header import RUN, SERVER, NetworkHeader
from convgen._problem import TensorSpec
from convgen._problem.base import array_shape
from convgen._problem.dtypes import STORED
from convgen._problem.formula import largest, size_at
from convgen._problem.host import as_numpy
from convgen._runtime import cpu, gpu
from convgen._runtime.arrays import (
    CACHE_LINE,
    Array,
    address_of,
    aligned_bytes,
    check_matches,
    is_dense,
    stored,
)
from convgen._runtime.device import DeviceArray
from convgen._runtime.module import Reloadable, vm_instance
from convgen._runtime.team import TEAM, Parallel, function_address

_REMEMBERED_SHAPES = 256
_PROFILE_ROUNDS = 9
_HOST = rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE, rt.BufferUsage.DEFAULT

# Runs the steps from the first to the end, on the tensors of one call.
Run = Callable[[int, int], None]


class _Call(NamedTuple):
    """These are the variables of one call, and what follows from them."""

    threads: int
    values: tuple[int, ...]
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    # Of the arena, then of each input and output.
    nbytes: list[int]


class Model(Reloadable):
    """A model is a loaded network. It may be called from several threads at once."""

    def __init__(
        self, module: Any, header: NetworkHeader, device: str | None, threads: int | None
    ) -> None:
        self.target, self.inputs, self.outputs = header.target, header.inputs, header.outputs
        self._header, self._names = header, [spec.name for spec in header.inputs]
        kind = _OnCpu if header.target.kind == "cpu" else _OnGpu
        self._runner = kind(module, header, device, threads)
        self._call_for = functools.lru_cache(_REMEMBERED_SHAPES)(
            functools.partial(_call_for, header)
        )

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Return the output, or a tuple if there are several."""
        results: list[Any] = []
        with self._runner.prepared(*self._checked(inputs, named), results) as run:
            run(0, len(self._header.steps))
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, /, *inputs: Any, **named: Any) -> dict[str, float]:
        """Run the steps one at a time, and return the median seconds of each, by name."""
        seconds: dict[str, list[float]] = {name: [] for name in self._header.steps}
        with self._runner.prepared(*self._checked(inputs, named), []) as run:
            for _ in range(_PROFILE_ROUNDS):
                for number, own in enumerate(seconds.values()):
                    start = time.perf_counter()
                    run(number, number + 1)
                    own.append(time.perf_counter() - start)
        return {name: statistics.median(own) for name, own in seconds.items()}

    def to_device(self, array: Any) -> Any:
        """Return a copy of `array` where the model computes: on a GPU, a `DeviceArray`."""
        return self._runner.to_device(array)

    def _checked(self, inputs: Sequence[Any], named: dict[str, Any]) -> tuple[_Call, list[Any]]:
        if len(inputs) > len(self._names) or named.keys() != set(self._names[len(inputs) :]):
            got = [f"{len(inputs)} by position"] * bool(inputs) + list(map(repr, named))
            raise OperandError(
                f"The model takes the inputs {self._names}, and got {', '.join(got) or 'none'}."
            )
        given = [*inputs, *map(named.get, self._names[len(inputs) :])]
        shapes = tuple(map(array_shape, given)) if self._header.variables else ()
        return self._call_for(self._runner.threads, shapes), given

    def _run_at(self, call: _Call, addresses: Sequence[int], parallel: Parallel | None) -> None:
        """Run on a CPU, with the inputs and outputs at addresses that the caller has checked."""
        assert isinstance(self._runner, _OnCpu)
        with self._runner.at(call, addresses, parallel) as run:
            run(0, len(self._header.steps))

    def __repr__(self) -> str:
        return f"<Model({', '.join(self._names)}) for {self.target}>"


def _call_for(header: NetworkHeader, threads: int, shapes: tuple[tuple[int, ...], ...]) -> _Call:
    values = []
    for number, axis, allowed in header.variables:
        spec, shape = header.inputs[number], shapes[number]
        if len(shape) != len(spec.shape):
            raise OperandError(
                f"{spec.name} has shape {shape} and must have {len(spec.shape)} axes."
            )
        if not 1 <= shape[axis] <= allowed.max or (allowed.max - shape[axis]) % allowed.step:
            raise OperandError(f"{spec.name} has shape {shape}, and its axis {axis} is {allowed}.")
        values.append(shape[axis] // allowed.step)
    for size, reason in header.requirements:
        if size_at(size, values) < 0:
            raise OperandError(f"The inputs have shapes {list(shapes)}, and {reason}.")
    inputs, outputs = (
        [s.at(*values or [0]) for s in each] for each in (header.inputs, header.outputs)
    )
    nbytes = [header.arena(values, threads).end, *(spec.nbytes for spec in inputs + outputs)]
    return _Call(threads, tuple(values), inputs, outputs, nbytes)


class _Server:
    """This keeps the code in which the team's threads wait, and nothing else of a network."""

    def __init__(self, device: Any, context: Any, module: Any) -> None:
        context.invoke(
            module.lookup_function(SERVER), rt.VmVariantList(0), kept := rt.VmVariantList(2)
        )
        self._kept = device, kept
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kept.get_variant(0))

    def __call__(self, mailbox: int) -> None:
        self._serve(mailbox)


class _OnCpu:
    def __init__(
        self, module: Any, header: NetworkHeader, device: str | None, threads: int | None
    ) -> None:
        blueprints = (blueprint for _, blueprint in header.layers.values())
        self.threads = cpu.checked_threads(header.target, blueprints, device, threads)
        self._module, self._aligns = module, header.aligns_inputs
        self._device, self._run = rt.get_device("local-sync"), module.lookup_function(RUN)
        self._hal = rt.create_hal_module(vm_instance(), self._device)
        # A context serves one thread at a time.
        self._idle = [self._context()]
        self._server = _Server(self._device, self._idle[0], module)

    def to_device(self, array: Any) -> Array:
        return np.array(as_numpy("array", array))

    @contextlib.contextmanager
    def prepared(self, call: _Call, given: list[Any], results: list[Any]) -> Iterator[Run]:
        inputs = list(map(self._input, call.inputs, given))
        results += map(_aligned, call.outputs)
        with self.at(call, list(map(address_of, inputs + results)), None) as run:
            yield run

    @contextlib.contextmanager
    def at(self, call: _Call, addresses: Sequence[int], parallel: Parallel | None) -> Iterator[Run]:
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._context()
        with cpu.workspace(call.nbytes[0]) as arena, self._team(call.threads, parallel) as team:
            buffers = list(map(self._imported, (arena, *addresses), call.nbytes))
            views = [rt.HalBufferView(each, [0], rt.HalElementType.INT_8) for each in buffers]

            def run(first: int, end: int) -> None:
                arguments = rt.VmVariantList(4 + len(call.values) + len(views))
                for number in first, end, *team, *call.values:
                    arguments.push_int(number)
                for view in views:
                    arguments.push_ref(view)
                context.invoke(self._run, arguments, rt.VmVariantList(0))

            yield run
        self._idle.append(context)

    def _context(self) -> Any:
        return rt.VmContext(vm_instance(), [self._hal, self._module])

    @contextlib.contextmanager
    def _team(self, threads: int, parallel: Parallel | None) -> Iterator[tuple[int, int]]:
        """Yield the threads and their team. If another call has ours, the cores are busy."""
        if threads > 1 and parallel:
            yield threads, 2 * function_address(parallel) + 1
        elif threads == 1 or TEAM.lock.locked():
            yield 1, 0
        else:
            with TEAM.lock:
                yield 1 + TEAM.grow(threads - 1, self._server), TEAM.mailboxes

    def _input(self, spec: TensorSpec, value: Any) -> Array:
        array = stored(spec, value)
        if is_dense(array) and not (self._aligns and address_of(array) % CACHE_LINE):
            return array
        np.copyto(copy := _aligned(spec), array)
        return copy

    def _imported(self, address: int, nbytes: int) -> Any:
        """Lend memory to IREE, which would refuse an array that is read-only."""
        memory = (ctypes.c_char * max(nbytes, 1)).from_address(address)
        return self._device.allocator.import_host_allocation(memory, *_HOST)


def _aligned(spec: TensorSpec) -> Array:
    return aligned_bytes(spec.nbytes).view(STORED[spec.dtype]).reshape(spec.shape)


class _OnGpu:
    threads = 1

    def __init__(
        self, module: Any, header: NetworkHeader, device: str | None, threads: int | None
    ) -> None:
        ports, slots = header.inputs + header.outputs, itertools.chain(*header.slots)
        sizes = {spec.name: spec.nbytes for spec in ports}
        sizes["A tensor between two steps"] = max(map(largest, slots), default=0)
        self._device, self._context = gpu.opened(
            module, header.target, ports, sizes, device, threads
        )
        self._run, self._arena = module.lookup_function(RUN), self._device.empty((1,), STORED["u8"])

    def to_device(self, array: Any) -> DeviceArray:
        return gpu.to_device(self._device, array)

    @contextlib.contextmanager
    def prepared(self, call: _Call, given: list[Any], results: list[Any]) -> Iterator[Run]:
        """The results stay on the device if an input is there."""
        device = self._device
        given = [device.borrow(s.name, each) for s, each in zip(call.inputs, given, strict=True)]
        with device:
            inputs = list(map(self._input, call.inputs, given))
            outputs = [device.empty(spec.shape, STORED[spec.dtype]) for spec in call.outputs]
            if self._arena.shape[0] < call.nbytes[0]:
                self._arena = device.empty((call.nbytes[0],), STORED["u8"])
            arrays = [self._arena, *inputs, *outputs]
            yield lambda *steps: device.invoke(
                self._context, self._run, arrays, (*steps, 1, 0, *call.values)
            )
        stays = any(isinstance(each, DeviceArray) for each in given)
        results += outputs if stays else [each.numpy() for each in outputs]

    def _input(self, spec: TensorSpec, value: Any) -> DeviceArray:
        if not isinstance(value, DeviceArray):
            return self._device.upload(np.asarray(stored(spec, value), order="C"))
        check_matches(spec, value, spec.name)
        gpu.check_resident(self._device, value, spec.name)
        return value if value._layout.usable else value._dense_copy()
