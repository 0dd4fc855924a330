"""Which banks of shared memory the multiply reads at once, and how often they conflict."""

import math
from collections import defaultdict
from collections.abc import Sequence

from convgen._codegen.core.view import flatten
from convgen._codegen.gpu.matrix import Dim
from convgen._codegen.gpu.methods.implicit_gemm.stage import StageLayout, Staging
from convgen._codegen.gpu.swizzles import LINE_BYTES, UNIT_BYTES
from convgen._target.gpu import WARP

_BANK_BYTES = 4

# An element's row and column in a stage.
Element = tuple[int, int]


def byte_of(stage: StageLayout, element: Element) -> int:
    """Return where an element lies in its slot."""
    digits = [
        sum(
            at // index[axis] % axis.extent
            for index, at in zip(stage.coordinates, element, strict=True)
            if index[axis]
        )
        for axis in stage.axes
    ]
    return int(
        stage.swizzle(flatten(digits, [axis.extent for axis in stage.axes]) * stage.dtype_bytes)
    )


def first_read(staging: Staging, stage: StageLayout) -> tuple[list[Element], int] | None:
    """Return the start of each piece that one pass through the banks serves, and a piece's bytes.

    It is None for fragments that are gathered an element at a time.
    """
    if staging.kind != "register":
        if stage.dtype_bytes == 8 or (stage.dtype_bytes != 2 and stage.order[1] != Dim.K):
            return None
        return [(row, 0) for row in range(LINE_BYTES // UNIT_BYTES)], UNIT_BYTES
    nbytes = math.gcd(staging.widest, staging.tile[stage.order[1]]) * stage.dtype_bytes
    threads = range(min(LINE_BYTES // nbytes, WARP, staging.consumers))
    across = staging.owners[staging.orders.out[1]]
    owners = [dict(zip(staging.orders.out, divmod(t, across), strict=True)) for t in threads]
    rows, columns = ([o.get(d, 0) * staging.tile[d] for o in owners] for d in stage.order)
    return list(zip(rows, columns, strict=True)), nbytes


def conflict_ways(staging: Staging, stage: StageLayout) -> int | None:
    """Count the turns that the banks take for that read. 1 means that nothing conflicts."""
    if not (read := first_read(staging, stage)):
        return None
    return _ways([byte_of(stage, element) for element in read[0]], read[1])


def _ways(starts: Sequence[int], nbytes: int) -> int:
    words = defaultdict(set)
    for word in (byte for start in starts for byte in range(start, start + nbytes, _BANK_BYTES)):
        words[word % LINE_BYTES].add(word)
    return max(map(len, words.values()))
