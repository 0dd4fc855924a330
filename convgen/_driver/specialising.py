"""Decides when a call with a new shape compiles a new program, and for which extents.

The first shapes get programs of their own. After those, each axis that has varied turns `Dynamic`,
with room to grow. If a limit or the model rules that out, the shape gets its own program after all.
"""

import itertools
import operator
import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Generic, NamedTuple, TypeVar

from convgen._problem import Dynamic
from convgen._support.errors import ConvgenError, OperandError, ProblemError, Unsupported

# A dynamic program takes so many times the elements of the call that it is planned for. A later
# factor is tried when the largest call under the one before would pass a limit.
_HEADROOMS = (256, 8)

# The length that one call has on each axis that may vary, and what one program allows on each.
Lengths = tuple[int, ...]
Allowed = tuple[int | Dynamic, ...]
Compiled = TypeVar("Compiled")
Result = TypeVar("Result")


class _Variant(NamedTuple, Generic[Compiled]):
    program: Compiled
    allowed: Allowed
    ranges: list[range]
    dynamic_axes: int


class Specialisations(Generic[Compiled]):
    """The programs that have been compiled for one computation, each for different extents.

    `least` has the shortest length that each axis takes when it is dynamic. The first `fixed_first`
    shapes get fixed programs. The axes in `together` turn dynamic all at once. The latest `keep`
    fixed programs are kept, and as many dynamic ones. The `likely` axes turn dynamic with
    the first that varies, if the computation allows that.
    """

    def __init__(
        self,
        least: Sequence[int],
        *,
        fixed_first: int = 1,
        together: slice = slice(0),
        headrooms: Sequence[int] = _HEADROOMS,
        keep: int = 8,
        likely: Collection[int] = (),
    ) -> None:
        self._least, self._fixed_first, self._together = least, fixed_first, together
        self._headrooms, self._keep, self._likely = headrooms, keep, likely
        # `add` replaces these two whole, so that calls can read them without the lock.
        self._fixed: dict[Allowed, Compiled] = {}
        self._dynamic: list[_Variant[Compiled]] = []
        # By process ID, because a forked child may inherit a lock that another thread held.
        self._locks: dict[int, threading.RLock] = {}

    def __len__(self) -> int:
        return len(self._fixed) + len(self._dynamic)

    def run(
        self,
        lengths: Lengths,
        build: Callable[[Allowed], Compiled],
        call: Callable[[Compiled], Result],
    ) -> Result:
        """Return `call(program)` for a program that takes these lengths. `build` compiles one.

        A dynamic network may refuse lengths that its extents allow, with an `OperandError`. The
        call then goes to the other programs, to one new dynamic program, and last to a fixed one.
        """
        if lengths in (fixed := self._fixed):
            return call(fixed[lengths])
        may_widen = True
        refused: list[Compiled] = []
        while lengths not in (fixed := self._fixed):
            dynamic = self._dynamic
            for program in self.dynamic_for(lengths):
                try:
                    if program not in refused:
                        return call(program)
                except OperandError:
                    refused.append(program)
            with self._lock():
                # If another thread has compiled meanwhile, its program is tried first.
                if self._fixed is fixed and self._dynamic is dynamic:
                    self.add(*self.plan(lengths, build) if may_widen else (lengths, build(lengths)))
                    may_widen = False
        return call(fixed[lengths])

    def dynamic_for(self, lengths: Lengths) -> list[Compiled]:
        """Return the dynamic programs that allow these lengths, the least dynamic first."""
        found = [v for v in self._dynamic if all(map(operator.contains, v.ranges, lengths))]
        if len(found) > 1:
            found.sort(key=operator.attrgetter("dynamic_axes"))
        return [variant.program for variant in found]

    def covers(self, allowed: Allowed, lengths: Lengths) -> bool:
        return all(map(operator.contains, self._ranges(allowed), lengths))

    def plan(self, lengths: Lengths, build: Callable[[Allowed], Result]) -> tuple[Allowed, Result]:
        """Return the widest extents for a new program that `build` accepts, and what it gave."""
        varied = frozenset(self._axes_to_widen(lengths))
        likely = varied.union(a for a in self._likely if lengths[a] >= max(self._least[a], 1))
        choices = dict.fromkeys([likely, varied] if varied else [])
        for axes, headroom in itertools.product(choices, self._headrooms):
            growth = headroom ** (1 / len(axes))
            allowed = tuple(
                Dynamic(int(n * growth), n) if axis in axes else n for axis, n in enumerate(lengths)
            )
            try:
                return allowed, build(allowed)
            except (ProblemError, Unsupported):
                continue
            except ConvgenError:  # The compiler has failed, and less headroom would not help.
                break
        return lengths, build(lengths)

    def add(self, allowed: Allowed, program: Compiled) -> None:
        """Keep a program that has been compiled for these extents."""
        with self._lock():
            if dynamic_axes := sum(isinstance(n, Dynamic) for n in allowed):
                variant = _Variant(program, allowed, self._ranges(allowed), dynamic_axes)
                self._dynamic = [variant, *self._dynamic][: self._keep]
            else:
                self._fixed = dict([*{**self._fixed, allowed: program}.items()][-self._keep :])

    def _axes_to_widen(self, lengths: Lengths) -> list[int]:
        if len(self._fixed) < self._fixed_first:
            return []
        earlier, axes = [*self._fixed, *(v.allowed for v in self._dynamic)], range(len(lengths))
        varied = {a for a in axes if not earlier or any(e[a] != lengths[a] for e in earlier)}
        if varied.intersection(axes[self._together]):
            varied.update(axes[self._together])
        return [axis for axis in varied if lengths[axis] >= max(self._least[axis], 1)]

    def _ranges(self, allowed: Allowed) -> list[range]:
        return [
            range(least, n.max + 1) if isinstance(n, Dynamic) else range(n, n + 1)
            for n, least in zip(allowed, self._least, strict=True)
        ]

    def _lock(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())
