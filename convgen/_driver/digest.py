"""Digests of memory, by which a change to any byte of a model's weights is seen.

A kernel reads the memory on all threads, about as fast as it can be read at all. It cuts it into
pieces, and gives each piece two hashes under a random key, so that a change goes unseen with a
chance of 2⁻⁶⁴. The hash is NH, from UMAC (RFC 4418).
"""

import functools
from collections.abc import Iterable

import numpy as np

from convgen._codegen.cpu.digest_layout import BUFFERS, HASHES, KEY_BYTES, PIECE_BYTES
from convgen._driver import isolation
from convgen._driver.cache.build import split_code
from convgen._problem import Dynamic, TensorSpec
from convgen._problem.formula import variable
from convgen._program.dispatch import Place
from convgen._program.header import Header, SizeVariable
from convgen._program.job import layer_words
from convgen._program.steps import Compiled, NativeCall, Program
from convgen._runtime import container, starting
from convgen._runtime.arrays import Array, address_of, dense_copy
from convgen._runtime.cpu import CpuRunner
from convgen._runtime.starting import open_program
from convgen._runtime.team import Parallel
from convgen._target import Target

# Less than this is read sooner than a second thread joins in.
_SHARED_BYTES = 2**18
_MAX_PIECES = 2**32


def _program(target: Target) -> Program:
    """Make a program of one step, whose one size variable is the number of pieces."""
    count = variable(0, _MAX_PIECES)
    pieces = TensorSpec._of("pieces", [count, 2], "i64")
    key, hashes = (
        TensorSpec("key", (KEY_BYTES,), "u8"),
        TensorSpec._of("hashes", [count, HASHES], "i64"),
    )
    variables = (SizeVariable.of_axis([pieces], 0, 0, Dynamic(_MAX_PIECES)),)
    header = Header(target, (pieces, key), (hashes,), variables, (), (), ("digest",), {})
    words = layer_words([count], [Place("port", number) for number in range(len(BUFFERS))])
    return Program(header, (NativeCall(0, (0, 1), words),))


@functools.cache
def _loaded() -> tuple[CpuRunner, Array]:
    """Return the program, and this process's key."""
    code = split_code(isolation.remembered("compile_digest", target := Target("cpu")))
    vmfb = isolation.remembered("link_program", [Compiled(_program(target), [code])])
    file = open_program(container.Contents(container.seal(vmfb), "The digest"), None)
    key = np.frombuffer(np.random.default_rng().bytes(KEY_BYTES), np.uint8)
    return starting.on_cpu(file, None, None), dense_copy(key)


class Spans:
    """Stretches of memory, each an address and a length. Their owner keeps them readable."""

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        pieces = [
            (address + start, min(PIECE_BYTES, length - start))
            for address, length in sorted(set(spans))
            for start in range(0, length, PIECE_BYTES)
        ]
        self._pieces = np.array(pieces, np.int64)
        self._is_shared = sum(length for _, length in pieces) >= _SHARED_BYTES

    def digest(self, threads: int, parallel: Parallel | None) -> bytes:
        """Hash what the spans hold now, on convgen's threads or an OpenMP runtime's."""
        hashes = np.empty((len(self._pieces), HASHES), np.uint64)
        if not self._is_shared:
            threads, parallel = 1, None
        runner, key = _loaded()
        addresses = list(map(address_of, (self._pieces, key, hashes)))
        runner.ready(addresses, (len(self._pieces),), threads, parallel)()
        return hashes.tobytes()
