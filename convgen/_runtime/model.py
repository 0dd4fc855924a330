"""The callable that users hold for a network."""

from __future__ import annotations

import functools
import itertools
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from convgen._problem import Dynamic
from convgen._problem.base import array_shape
from convgen._problem.formula import size_at
from convgen._program.header import Header
from convgen._runtime.call import Runner, SizedCall
from convgen._runtime.cpu import CpuRunner
from convgen._runtime.exiting import GATE
from convgen._runtime.loaded import LoadedProgram
from convgen._runtime.team import Parallel
from convgen._support.checks import printable
from convgen._support.errors import OperandError

_REMEMBERED_SHAPES = 256
_PROFILE_ROUNDS = 9


class Model(LoadedProgram):
    """A loaded network. It may be called from several threads at once."""

    def __init__(self, runner: Runner, seed: int | None = None) -> None:
        super().__init__(runner)
        header = self._header
        self.inputs, self.outputs = header.users_inputs, header.outputs
        self._seeded = None if seed is None else np.random.SeedSequence(seed).generate_state(2)
        self._calls = itertools.count()
        self._names = [spec.name for spec in self.inputs]
        self._call_for = functools.lru_cache(_REMEMBERED_SHAPES)(
            functools.partial(_call_for, self._header)
        )

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Return the output, or a tuple if there are several.

        `out=` takes as many arrays to write, and `stream=` a CUDA stream, as for a kernel. Either
        word names an input instead, where one is so called and is not given by position.
        """
        awaited = self._names[len(inputs) :]
        out, stream = (None if n in awaited else named.pop(n, None) for n in ("out", "stream"))
        targets = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        if out is not None and len(targets) != len(self.outputs):
            raise OperandError(f"out has {len(targets)} arrays, and must have {len(self.outputs)}.")
        with GATE:
            given = self._in_order(inputs, named)
            if self._header.is_random and stream is not None:
                given[-1] = self.to_device(given[-1])
            results = self._runner.run(self._sized, given, targets, stream)
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, /, *inputs: Any, **named: Any) -> dict[str, float]:
        """Run the steps one at a time, and return the median seconds of each, by name."""
        return self._profile(inputs, named, _PROFILE_ROUNDS)

    def _profile(
        self, inputs: Sequence[Any], named: dict[str, Any], rounds: int
    ) -> dict[str, float]:
        seconds: dict[str, list[float]] = {name: [] for name in self._header.steps}

        def timed_steps() -> Iterator[tuple[int, int]]:
            for _ in range(rounds):
                for number, samples in enumerate(seconds.values()):
                    start = time.perf_counter()
                    yield number, number + 1
                    samples.append(time.perf_counter() - start)

        with GATE:
            self._runner.run(self._sized, self._in_order(inputs, named), (), legs=timed_steps())
        # A GPU runs no step of a call whose outputs are all empty.
        return {name: statistics.median(samples or [0.0]) for name, samples in seconds.items()}

    def _in_order(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        if len(inputs) > len(self._names) or named.keys() != set(self._names[len(inputs) :]):
            got = [f"{len(inputs)} by position"] * bool(inputs) + list(map(repr, named))
            raise OperandError(
                f"The model takes the inputs {self._names}, and got {', '.join(got) or 'none'}."
            )
        given = [*inputs, *map(named.get, self._names[len(inputs) :])]
        return [*given, self._random_key()] if self._header.is_random else given

    def _random_key(self) -> Any:
        words = np.frombuffer(os.urandom(8), np.uint32) if self._seeded is None else self._seeded
        return np.array([*words, next(self._calls) % 2**32], np.uint32)

    def _sized(self, given: Sequence[Any], _: Sequence[Any]) -> SizedCall:
        return self._call_for(tuple(map(array_shape, given)) if self._header.variables else ())

    def _run_at(
        self, call: SizedCall, addresses: Sequence[int], threads: int, parallel: Parallel | None
    ) -> None:
        """Run on a CPU, with the inputs and outputs at addresses that the caller has checked."""
        assert isinstance(self._runner, CpuRunner)
        with GATE:
            self._runner.ready(addresses, call.values, threads, parallel)(call.legs)

    def __repr__(self) -> str:
        return printable(f"<Model({', '.join(self._names)}) for {self.target}>")


def _call_for(header: Header, shapes: tuple[tuple[int, ...], ...]) -> SizedCall:
    """Read the size variables from the inputs' shapes, and check what the network requires."""
    values = []
    for _, allowed, _, _, number, axis, _ in header.variables:
        assert isinstance(allowed, Dynamic)
        if number is None:  # The program sets it.
            values.append(0)
            continue
        spec, shape = header.inputs[number], shapes[number]
        if len(shape) != len(spec.shape):
            raise OperandError(
                f"{spec.name} has shape {shape} and must have {len(spec.shape)} axes."
            )
        if shape[axis] > allowed.max or (allowed.max - shape[axis]) % allowed.step:
            raise OperandError(f"{spec.name} has shape {shape}, and its axis {axis} is {allowed}.")
        values.append(shape[axis] // allowed.step)
    for size, reason in header.requirements:
        if size_at(size, values) < 0 and not header.known_from(size):
            raise OperandError(f"The inputs have shapes {list(shapes)}, and {reason}.")
    return SizedCall.at(header, values)
