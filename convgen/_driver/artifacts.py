"""What `compile` returns for a kernel and for a network, and where each gets its IR from."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from convgen._driver import isolation, nvidia
from convgen._driver.cache.build import EARLY_STAGES, LATER_STAGES, Build
from convgen._driver.workers import pool
from convgen._frontends.network import Network
from convgen._graph.graph import Chain, Graph, Layer, Region, Step
from convgen._program.dispatch import ptx_modules
from convgen._runtime.artifact import Artifact
from convgen._runtime.container import seal
from convgen._support.checks import printable
from convgen._target import Target


@dataclass
class KernelSource:
    """The source of a kernel's artifact. The stages after `scheduled` are dumped on request."""

    build: Build
    origin: str
    # For a layer of a network, this compiles and links it as a kernel of its own.
    alone: Callable[[], Build] | None = None
    # The preset that its blueprint was filled from.
    preset: str | None = None

    @functools.cached_property
    def linked(self) -> Build:
        with pool.interruptible():
            return self.alone() if self.alone else self.build

    @functools.cached_property
    def vmfb(self) -> bytes:
        return seal(self.linked.vmfb)

    @property
    def stages(self) -> tuple[str, ...]:
        has_sass = self.build.info.target.kind == "cuda" and nvidia.has_disassembler()
        return self.build.stages + ("sass",) * has_sass

    def text(self, stage: str) -> str:
        if stage == "tiled":
            with pool.interruptible():
                return str(isolation.run("tiled", *map(self.text, ("contraction", "transform"))))
        if stage in ("ptx", "sass"):
            return _cuda_stage(
                stage, nvidia.launched_ptx(self.build).values(), self.build.info.target
            )
        return self.build.texts.get(stage) or self._dumped[stage]

    @functools.cached_property
    def explanation(self) -> Any:
        from convgen._driver.explain import explain  # here, as a hit in the cache needs no planner

        info, known = self.build.info, (nvidia.register_use(self.build), self.preset)
        return explain(info.problem, info.blueprint, info.target, self.origin, *known)

    def explain(self) -> str:
        return str(self.explanation)

    def report(self, _: Artifact) -> str:
        from convgen._driver.report.kernel import kernel_report  # here, for the same reason

        return kernel_report(self.explanation)

    @functools.cached_property
    def _dumped(self) -> dict[str, str]:
        with pool.interruptible():
            return isolation.dump(self.build)


def _cuda_stage(stage: str, modules: Iterable[str], target: Target) -> str:
    return "\n".join(ptx if stage == "ptx" else nvidia.sass(ptx, target.model) for ptx in modules)


def kernel_artifact(
    build: Build, origin: str, alone: Callable[[], Build] | None = None, preset: str | None = None
) -> Artifact:
    info, source = build.info, KernelSource(build, origin, alone, preset)
    return Artifact(info.problem, info.blueprint, info.target, origin, source)


def network_stages(
    layers: Mapping[str, Artifact], loops: Callable[[], str], target: Target
) -> dict[str, Callable[[], str]]:
    """Return the kernels' stages for a network. `loops` gives the other steps' `staged` module.

    Each has the text of every distinct layer, and from `staged` on that of the other steps.
    """
    names: dict[str, list[str]] = {}
    for name, layer in layers.items():
        names.setdefault(cast(KernelSource, layer._source).build.key, []).append(name)
    later = LATER_STAGES[target.kind] + ("sass",) * (
        target.kind == "cuda" and nvidia.has_disassembler()
    )

    @functools.cache
    def of_loops(stage: str) -> dict[str, str]:
        if stage == "staged":
            return {stage: loops()}
        code, texts = isolation.run("lowered", loops(), target)
        modules = ptx_modules(b"\0".join(code.values())).values()
        return (
            dict(texts) | {stage: _cuda_stage(stage, modules, target)}
            if stage in ("ptx", "sass")
            else dict(texts)
        )

    def text(stage: str) -> str:
        parts = {", ".join(group): layers[group[0]].ir(stage) for group in names.values()}
        if stage not in EARLY_STAGES[:-2]:
            parts["The steps that are not layers"] = of_loops(stage)[stage]
        comment = {"llvm": ";", "asm": "#"}.get(stage, "//")
        texts = (f"{comment} {printable(title)}\n{part}" for title, part in parts.items())
        return f"\n{comment} -----\n".join(texts)

    return {stage: functools.partial(text, stage) for stage in (*EARLY_STAGES, *later)}


@dataclass
class _NetworkSource:
    vmfb: bytes
    texts: Mapping[str, Callable[[], str]]
    # For each step: what was fused into it, and its blueprint.
    rows: list[dict[str, Any]]

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(self.texts)

    def text(self, stage: str) -> str:
        return self.texts[stage]()

    def explain(self) -> str:
        lines = []
        for row in self.rows:
            lines += [f"{row['name']}: {row['kind']}"]
            shown = "fused", "layers", "steps", "rows", "shape", "problem", "blueprint", "in f32"
            spelled = row | {"fused": ", ".join(row["fused"])}
            lines += [f"    {key:11}{spelled[key]}" for key in shown if key in row]
        return "\n".join(map(printable, lines))

    def report(self, artifact: Any) -> str:
        from convgen._driver.report.network import network_report  # here, as it needs the planner

        return network_report(artifact, self.rows, artifact._work())


class NetworkArtifact(Artifact):
    """A network's artifact, whose `blueprint`, `origin` and `layers` go by the layers' names."""

    problem: Any
    blueprint: Any
    origin: Any
    _source: _NetworkSource

    def __init__(
        self,
        network: Network,
        target: Target,
        vmfb: bytes,
        graph: Graph,
        layers: dict[str, Artifact],
        texts: Mapping[str, Callable[[], str]],
    ) -> None:
        self.problem, self.target, self.layers = network, target, layers
        self.blueprint = {name: layer.blueprint for name, layer in layers.items()}
        self.origin = {name: layer.origin for name, layer in layers.items()}
        self._graph = graph
        self._source = _NetworkSource(vmfb, texts, list(map(self._row, graph.all_steps)))

    def _work(self) -> dict[str, Any]:
        """Return the `Work` of each step in the typical call, by name."""
        from convgen._driver.roofline import work_of  # here, as it imports the planner

        known = self._graph.sizes, self.blueprint, self.target
        return {step.name: work_of(step, *known) for step in self._graph.steps}

    def _rows(self) -> list[dict[str, Any]]:
        return self._source.rows

    def _row(self, step: Step) -> dict[str, Any]:
        row: dict[str, Any] = {"name": step.name, "fused": step.nodes}
        floats = self.problem._float_layers
        layers = step.layers if isinstance(step, Chain) else [step]
        if reasons := [f"{x.name}, as {floats[x.name]}" for x in layers if x.name in floats]:
            row["in f32"] = "; ".join(reasons)
        if isinstance(step, Layer):
            row |= {"kind": "layer", "problem": step.problem}
            return row | {"blueprint": self.blueprint[step.name], "origin": self.origin[step.name]}
        if isinstance(step, Chain):
            names = [layer.name for layer in step.layers]
            row |= {"kind": "chain", "layers": names, "rows": step.bands.rows}
            return row | {"blueprint": [self.blueprint[name] for name in names]}
        if isinstance(step, Region):
            return row | {"kind": "region", "steps": [inner.name for inner in step.steps]}
        typical = self._graph.sizes.typical
        return row | {"kind": step.kind, "shape": tuple(map(typical, step.out.shape))}
