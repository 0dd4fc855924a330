"""The blueprints of implicit GEMM on a GPU: it tries families of tile kinds, then their blocks."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from convgen._blueprint import Blueprint
from convgen._core.contraction import Contraction
from convgen._gpu.launch import KernelPlan
from convgen._gpu.matrix import Dim, Order, Orders
from convgen._gpu.method import GpuMethod
from convgen._gpu.methods.implicit_gemm.arrangement import arrange, staging_of
from convgen._gpu.methods.implicit_gemm.candidates import candidates
from convgen._gpu.methods.implicit_gemm.families import families, shape_of
from convgen._gpu.methods.implicit_gemm.kernel import plan_gemm
from convgen._gpu.methods.implicit_gemm.presets import fit
from convgen._gpu.methods.implicit_gemm.rules import unreachable, violations
from convgen._gpu.methods.implicit_gemm.warp_candidates import WarpCandidates
from convgen._gpu.reduction import infer_splits
from convgen._gpu.rules import Violation

# A fault that names no other field holds for every block of its family.
_FAMILY = {"algorithm", "tile_kind"}
# The blocks of a family that are tried. If so many fail, the given fields are to blame.
_PATIENCE = 12


class GpuImplicitGemm(GpuMethod):
    """This method computes any problem."""

    def is_default(self, given: Blueprint) -> bool:
        return True

    def outcomes(self, given: Blueprint, each: int) -> Iterator[Blueprint | Violation]:
        problem, parts = self.setting.problem, self.typical
        split_k = given.split_k or (infer_splits(problem, parts[0]) if parts else 1)
        for family in families(self.setting, parts, replace(given, split_k=split_k)):
            yield from self._within(family, each)

    def kernel(self, number: int, filled: Blueprint) -> tuple[KernelPlan, Contraction, Order]:
        part, staging = arrange(self.setting, self.parts[number], filled)
        kernel = plan_gemm(self.setting, part, staging, filled.split_k or 1, number)
        return kernel, part, staging.orders.out

    def _within(self, family: Blueprint, wanted: int) -> Iterator[Blueprint | Violation]:
        """Yield the first legal ring of each of a family's best blocks, and faults on the way."""
        setting, shape = self.setting, shape_of(self.setting, self.typical, family)
        blocks: Iterable[Iterable[Blueprint]]
        if family.tile_kind != "register":
            blocks = WarpCandidates(setting, family, shape)
        elif family.preset_name:
            blocks = [[fit(setting, family, shape.orders)]]
        else:
            blocks = candidates(family, shape, setting.target)
        offered = set()
        for rings in itertools.islice(filter(None, blocks), _PATIENCE):
            for option in rings:
                staging = staging_of(setting, option, shape.orders)
                if (sides := (staging.block(Dim.M), staging.block(Dim.N))) in offered:
                    break
                fault = next(self._faults(option), None)
                yield fault or option
                wanted -= not fault
                if not wanted or (fault and _FAMILY.issuperset(fault.fields)):
                    return
                if not fault:
                    offered.add(sides)
                    break

    def _faults(self, option: Blueprint) -> Iterator[Violation]:
        if not self.parts:
            yield from violations(staging_of(self.setting, option, Orders()))
        for part in self.parts:
            padded, staging = arrange(self.setting, part, option)
            yield from violations(staging)
            yield from unreachable(self.setting, padded, staging)


METHOD = GpuImplicitGemm
