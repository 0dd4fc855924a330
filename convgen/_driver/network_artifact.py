"""A network's artifact, and where its stages, its explanation and its report come from."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from convgen._driver import isolation, nvidia
from convgen._driver.artifacts import KernelSource, cuda_stage
from convgen._driver.cache.build import EARLY_STAGES, LATER_STAGES
from convgen._driver.library import save_library
from convgen._frontends.network import Network
from convgen._graph.graph import Chain, Graph, Layer, Region, Step
from convgen._program.dispatch import ptx_modules
from convgen._program.header import WEIGHTS_MARK
from convgen._program.steps import Compiled
from convgen._runtime.artifact import Artifact
from convgen._support.checks import printable
from convgen._target import Target


def network_stages(
    layers: Mapping[str, Artifact], loops: Callable[[], str], target: Target
) -> dict[str, Callable[[], str]]:
    """Return the kernels' stages for a network. `loops` gives the other steps' `staged` module.

    Each has the text of every distinct layer, and from `staged` on that of the other steps.
    """
    names: dict[str, list[str]] = {}
    for name, layer in layers.items():
        names.setdefault(cast(KernelSource, layer._source).build.key, []).append(name)
    later = LATER_STAGES[target.kind] + nvidia.assembled_stages(target)

    @functools.cache
    def of_loops(stage: str) -> dict[str, str]:
        if stage == "staged":
            return {stage: loops()}
        code, texts = isolation.run("lowered", loops(), target)
        modules = ptx_modules(b"\0".join(code.values())).values()
        return (
            dict(texts) | {stage: cuda_stage(stage, modules, target)}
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
    variants: Sequence[Compiled]

    def save_library(self, path: Path) -> None:
        start, nbytes = self.vmfb.find(WEIGHTS_MARK), self.variants[0].program.header.weights_bytes
        save_library(path, self.variants, self.vmfb[start : start + nbytes])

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
        from convgen._driver.network_report import network_report  # here, as it needs the planner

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
        variants: Sequence[Compiled],
        vmfb: bytes,
        graph: Graph,
        layers: dict[str, Artifact],
        texts: Mapping[str, Callable[[], str]],
    ) -> None:
        self.problem, self.target, self.layers = network, variants[0].program.header.target, layers
        self.blueprint = {name: layer.blueprint for name, layer in layers.items()}
        self.origin = {name: layer.origin for name, layer in layers.items()}
        self._graph = graph
        self._source = _NetworkSource(vmfb, texts, list(map(self._row, graph.all_steps)), variants)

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
