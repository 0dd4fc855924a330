"""A program's vmfb, opened with IREE's runtime."""

import functools
import re
from typing import Any, NamedTuple

import iree.runtime as rt

from convgen._program.header import REFLECTION_KEY, WEIGHTS_MARK, Header

# A daemon thread, or PyTorch's op registry, may hold a kernel to the end. That is no leak to print.
rt._binding.disable_leak_checker()


@functools.cache
def vm_instance() -> Any:
    return rt.VmInstance()


class ProgramFile(NamedTuple):
    """An opened program, none of whose code has run yet. Its weights stay where they lie."""

    header: Header
    module: Any
    # The bytes that the module lies in, which start on a cache line.
    vmfb: memoryview
    version: int
    # The headers of its programs for less able CPUs, the best first.
    alternatives: tuple[Header, ...] = ()

    @property
    def header_text(self) -> str:
        return header_text_of(self.module)

    @property
    def weights(self) -> slice:
        """Return where the block of weights lies in `vmfb`. A kernel has none."""
        if not self.header.weights_bytes:
            return slice(0, 0)
        start = next(re.finditer(re.escape(WEIGHTS_MARK), self.vmfb)).start()
        return slice(start, start + self.header.weights_bytes)

    @property
    def around_weights(self) -> tuple[memoryview, memoryview]:
        """Return the two parts of `vmfb` that hold its code."""
        weights = self.weights
        return self.vmfb[: weights.start], self.vmfb[weights.stop :]


def header_text_of(module: Any) -> str:
    return str(module.lookup_function("main").reflection[REFLECTION_KEY])
