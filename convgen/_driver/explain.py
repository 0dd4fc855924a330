"""Says what was chosen for a problem, and why. It needs the planner, and not the compiler."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from convgen._codegen.backends import search_space
from convgen._codegen.core.lowering import contractions, sides
from convgen._codegen.core.search_space import PlanFacts, SearchSpace, WinogradTiles, block
from convgen._codegen.core.split_k import partial_bytes
from convgen._codegen.core.view import extent
from convgen._codegen.gpu import planner
from convgen._codegen.gpu.methods.implicit_gemm.banks import conflict_ways
from convgen._codegen.gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._codegen.gpu.occupancy import Occupancy, occupancy
from convgen._driver.roofline import Roofline, Work, multiplied_share, nominal_roofline
from convgen._problem import Problem
from convgen._problem.blueprint import METHODS, PRESETS, Blueprint, Triple
from convgen._program.encoding import to_plain
from convgen._support.errors import BlueprintError, TargetError
from convgen._support.integers import ceil_div
from convgen._target import Target
from convgen._target.gpu import RegisterUse

_SUBJECT = ("problem", "blueprint", "target", "origin", "contractions")
_CHOSEN = {
    "inferred": "chosen by the planner",
    "given": "chosen for the given blueprint",
    "tuned": "chosen by a tuning record",
    "compiled": "the one in the file",
}


@dataclass(frozen=True)
class Explanation:
    """What `explain` prints, as text or as JSON."""

    problem: Problem
    blueprint: Blueprint
    target: Target
    origin: str
    contractions: list[dict[str, int]]
    facts: PlanFacts
    # For each method, why it was or was not taken.
    methods: dict[str, str]
    # On a GPU: how each kernel fills it, and the turns that a read of each operand's stage takes.
    occupancy: dict[str, Occupancy]
    bank_conflicts: dict[str, int | None]
    # The preset that was asked for, whose block may not have fitted.
    preset: str | None = None

    @cached_property
    def work(self) -> Work:
        flops = multiplied_share(self.problem, self.blueprint, self.target) * self.problem.flops
        return Work(flops, self.tensor_bytes, ())

    @property
    def roofline(self) -> Roofline:
        return nominal_roofline(self.problem, self.blueprint, self.target)[0]

    @property
    def roofline_seconds(self) -> float:
        return self.roofline.seconds(self.work)

    @cached_property
    def traffic_bytes(self) -> int | None:
        """Count what all blocks read and write, if the method cuts M, N and K into blocks."""
        if not (self.problem.flops and self.contractions):
            return None
        if not all(cuts := search_space(self.problem, self.target).cuts(self.blueprint)):
            return None
        sizes, splits = dict(zip(cuts, self.block, strict=True)), self.blueprint.split_k or 1
        lhs, rhs = (spec.nbytes / spec.size for spec in sides(self.problem))
        total = self.problem.result.nbytes + 2 * (splits > 1) * splits * partial_bytes(self.problem)
        for part in self.contractions:
            down, across = (ceil_div(part[dim], sizes[dim]) for dim in "mn")
            total += int(
                part["batch"] * part["k"] * (part["m"] * across * lhs + part["n"] * down * rhs)
            )
        return total

    @property
    def warnings(self) -> list[str]:
        """List what is probably not as its author wanted it."""
        found = [
            f"{name} spills {kernel.spilled_bytes:,} bytes. Use fewer sums for each thread"
            for name, kernel in self.occupancy.items()
            if kernel.spilled_bytes
        ]
        if self.preset and self.problem.flops and self.block != PRESETS[self.preset]:
            same = "".join(f", which is {n!r}" for n, b in PRESETS.items() if b == self.block)
            asked, fitted = map(self._in_units, (PRESETS[self.preset], self.block))
            found.append(
                f"the preset {self.preset!r} asks for a block of {asked}, "
                f"and was fitted to {fitted}{same}"
            )
        return found

    @property
    def block(self) -> Triple:
        return block(self.blueprint)

    @property
    def tensor_bytes(self) -> int:
        return sum(spec.nbytes for spec in (*self.problem.operands, self.problem.result))

    @property
    def arithmetic_intensity(self) -> float:
        return self.problem.flops / max(self.tensor_bytes, 1)

    def to_record(self) -> dict[str, Any]:
        return {
            **{name: to_plain(getattr(self, name)) for name in _SUBJECT},
            "block": self.block,
            **asdict(self.facts),
            "split_k": self.blueprint.split_k or 1,
            "flops": self.problem.flops,
            "tensor_bytes": self.tensor_bytes,
            "arithmetic_intensity": self.arithmetic_intensity,
            "occupancy": {name: asdict(kernel) for name, kernel in self.occupancy.items()},
            "bank_conflicts": self.bank_conflicts,
            "traffic_bytes": self.traffic_bytes,
            "roofline_seconds": self.roofline_seconds,
            "warnings": self.warnings,
            "methods": self.methods,
        }

    def __str__(self) -> str:
        return "\n".join(
            f"{'' if number else label:22}{line}"
            for label, lines in self.rows().items()
            for number, line in enumerate(lines or ["none"])
        )

    def rows(self) -> dict[str, list[str]]:
        """Return the lines of text under each heading."""
        facts, splits = self.facts, self.blueprint.split_k or 1
        on_cpu = self.target.kind == "cpu"
        unit = "items" if on_cpu else "workgroups"
        owner = "a thread" if on_cpu else f"a workgroup of {facts.threads} threads"
        holder = owner if self.blueprint.stage else "a thread"
        return {
            "problem": [repr(self.problem)],
            "target": [str(self.target)],
            "blueprint": [f"{self.blueprint!r}, {self.origin}"],
            "contraction": [
                "M={m:,} N={n:,} K={k:,}".format(**part)
                + f", in a batch of {part['batch']:,}" * (part["batch"] > 1)
                for part in self.contractions
            ],
            **({"winograd": [self._winograd(facts.winograd)]} if facts.winograd else {}),
            "block": [f"{self._in_units(self.block)} for {holder}"] * bool(facts.grids),
            "grid": [f"{name}: {count:,} {unit}" for name, count in facts.grids],
            "stage memory": [f"{facts.stage_bytes:,} bytes for {owner}"] * bool(facts.stage_bytes),
            "workspace": [f"{name}: {n:,} bytes" for name, n in facts.workspace_bytes.items()],
            "splits": [f"{splits}, whose partial sums are added in order"] * (splits > 1),
            "arithmetic intensity": [
                f"{self.arithmetic_intensity:,.1f} flops a byte: {self.problem.flops:,} flops, "
                f"{self.tensor_bytes:,} bytes of operands and result"
            ],
            "wasted lanes": [f"{facts.wasted_lanes:.1%}"] if facts.wasted_lanes else [],
            **self._gpu_rows(),
            **self._limits(),
            "methods": [f"{name}: {verdict}" for name, verdict in self.methods.items()],
            **({"warnings": self.warnings} if self.warnings else {}),
        }

    def _gpu_rows(self) -> dict[str, list[str]]:
        kernels, core = self.occupancy.items(), "SM" if self.target.kind == "cuda" else "core"
        turns = {None: "gathered an element at a time", 1: "none"}
        rows = {
            "waves": [
                f"{name}: {k.waves:.2f}, with {k.cores_share:.0%} of {k.cores} {core}s in use"
                for name, k in kernels
            ],
            "occupancy": [
                f"{name}: {k.warps_share:.0%} of the warps. "
                f"Each {core} has room for {k.resident}, limited by {k.limit}"
                for name, k in kernels
            ],
            "registers": [
                f"{name}: {k.registers} for a thread, and {k.spilled_bytes:,} bytes of spills"
                for name, k in kernels
                if k.registers
            ]
            or ["unknown, as only ptxas can tell"] * bool(kernels and core == "SM"),
            "bank conflicts": [
                f"{name}: {turns.get(ways, f'{ways}-way')}"
                for name, ways in self.bank_conflicts.items()
            ],
        }
        return {name: lines for name, lines in rows.items() if lines}

    def _limits(self) -> dict[str, list[str]]:
        if not self.problem.flops:
            return {}
        rates, machine = nominal_roofline(self.problem, self.blueprint, self.target)
        is_memory = self.work.flops / rates.flops_per_second < self.roofline_seconds
        limit = (
            f"{rates.bytes_per_second / 1e9:,.0f} GB/s"
            if is_memory
            else f"{rates.flops_per_second / 1e9:,.0f} GFLOP/s"
        )
        rows = {"roofline": [f"{1e6 * self.roofline_seconds:,.1f} µs on {machine}, at its {limit}"]}
        if moved := self.traffic_bytes:
            times = f"{moved / self.tensor_bytes:.1f} times the tensors"
            return {"traffic": [f"{moved:,} bytes to and from all blocks, {times}"]} | rows
        return rows

    def _in_units(self, sides: Iterable[int]) -> str:
        """Spell an M, an N and a K, and mark the one that counts Winograd's tiles."""
        along = self.facts.winograd and self.facts.winograd["along"]
        named = zip("mnk", sides, strict=True)
        return " × ".join(f"{side:,}" + " tiles" * (name == along) for name, side in named)

    def _winograd(self, tiles: WinogradTiles) -> str:
        product = self._in_units((tiles["m"], tiles["n"], tiles["k"]))
        line = f"a product of {product} at each of {tiles['points']} points"
        return line + f". {tiles['dropped']:.0%} of the tiles' positions are dropped" * bool(
            tiles["dropped"]
        )


def explain(
    problem: Problem,
    asked: Blueprint,
    target: Target,
    origin: str,
    registers: Mapping[str, RegisterUse] = {},
    preset: str | None = None,
) -> Explanation:
    """`registers` has what is known of each GPU kernel. `asked` was filled from `preset`."""
    space = search_space(problem, target)
    filled, cost = space.best(asked)
    shapes = ((extent(part.batch), *part.shape) for part in contractions(problem))
    products = [dict(zip(("batch", "m", "n", "k"), shape, strict=True)) for shape in shapes]
    methods = {
        name: _CHOSEN[origin] if name == filled.method else _verdict(space, name, cost)
        for name in (METHODS if products else ())
    }
    kernels = {} if target.kind == "cpu" else planner.plan(problem, filled, target).kernels
    filling = {n: occupancy(k.launch, target, registers.get(n)) for n, k in kernels.items()}
    gemms = [kernel for kernel in kernels.values() if isinstance(kernel, GemmKernel)][:1]
    banks = {ring.name: conflict_ways(k.staging, ring.stage) for k in gemms for ring in k.rings}
    chosen = problem, filled, target, origin, products, space.facts(filled), methods
    return Explanation(*chosen, filling, banks, preset or asked.preset_name)


def _verdict(space: SearchSpace, method: str, chosen_cost: float | None) -> str:
    try:
        _, cost = space.best(Blueprint(method=method))
    except (BlueprintError, TargetError) as refusal:
        return "illegal: " + re.sub(r"^method='\w+':? |\. Use .*", "", str(refusal))
    if cost and chosen_cost:
        return f"estimated to take {cost / chosen_cost:.2f} times as long"
    if (taken := space.inferred.method) == method:
        return "legal, and what the planner takes"
    return f"legal, but the planner takes {taken} wherever that is legal"
