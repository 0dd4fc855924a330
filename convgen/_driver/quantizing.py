"""`Network.quantize`: finds the layers that gain from int8, and that the tolerance allows."""

import bisect
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from convgen._codegen.backends import search_space
from convgen._codegen.cpu.arithmetic import gains_from_pairs
from convgen._driver.networks import compile_network
from convgen._frontends.network import Network
from convgen._graph.passes import calibration
from convgen._graph.passes.algebra import algebra
from convgen._graph.passes.calibration import Grid
from convgen._graph.passes.fold import fold
from convgen._graph.products import Product
from convgen._problem import Epilogue, Problem
from convgen._problem.blueprint import Blueprint
from convgen._problem.placement import SMALL_WEIGHT, Placement
from convgen._problem.verification import relative_error
from convgen._support.errors import OperandError, ProblemError
from convgen._support.progress import progress
from convgen._target import Target, as_target

# With fewer samples, the ranges say little of other inputs.
LEAST_SAMPLES = 4
# Layers are ranked by their errors on so many samples, as each takes a call for every layer.
_RANKING_SAMPLES = 2
# A layer stays in floats unless int8 takes less than this share of its time.
_WORTHWHILE = 0.9
# The same for the whole network, whose time includes the conversions between its layers.
_WORTHWHILE_IN_ALL = 0.95
_WHOLE = "\0whole"
# The turns in which a network's steps are timed, with floats and with integers.
_TURNS = 7
# If the real network misses the tolerance, the simulation's is cut by the miss and by this factor.
_CAUTION = 0.9

Sample = list[Any]


def quantize(network: Network, samples: Any, tolerance: float, target: str | Target) -> Network:
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 < tolerance < 1:
        raise ProblemError(f"tolerance={tolerance!r} must be a relative error between 0 and 1.")
    if network._graph.is_random:
        raise ProblemError("A network that draws random numbers has no results to be held to.")
    is_here = target == "cpu"
    target, given = as_target(target), _checked(network, samples)
    limit = SMALL_WEIGHT if gains_from_pairs(target) else np.iinfo(np.int8).max
    graph, layers = algebra(fold(network._stages["model"])), network.layers
    if not (sites := [site for site in calibration.candidates(graph) if site.name in layers]):
        raise ProblemError("The network has no layer in f32 with constant weights to quantise.")
    notes = dict.fromkeys(layers, "it has no integer kernel, or its weights are no f32 constant")
    for site in list(sites):
        del notes[site.name]
        if reason := _why_not_faster(layers[site.name], target, limit):
            notes[site.name] = reason
            sites.remove(site)
    grids: dict[Product, Grid] = {}
    if sites:
        simulation = _Simulation(Network(calibration.simulated(graph, sites, limit)), given)
        grids = simulation.grids(sites, notes)
    if is_here and grids:
        integers = Network(calibration.quantised(graph, grids, limit))
        before, after = _timed((network, integers), given[0])
        for site in list(grids):
            if (ratio := after.get(site.name, 0) / before.get(site.name, math.inf)) > _WORTHWHILE:
                notes[site.name] = f"int8 took {ratio:.2f} times as long here"
                del grids[site]
    allowed: float = tolerance
    while True:
        kept = simulation.within(allowed, grids, sites, notes) if grids else {}
        small = Network(calibration.quantised(graph, kept, limit))
        small._float_layers = {
            n: why for n, why in notes.items() if n not in {s.name for s in kept}
        }
        if kept and (error := simulation.error_of(_runner(small))) > tolerance:
            # Its other steps read bytes too, which the simulation leaves out.
            allowed = _CAUTION * min(allowed, simulation.error(kept, sites)) * tolerance / error
            continue
        if not (kept and is_here):
            return small
        before, after = _timed((network, small), given[0])
        if (ratio := after[_WHOLE] / before[_WHOLE]) <= _WORTHWHILE_IN_ALL:
            return small
        reason = f"the network took {ratio:.2f} times as long here with it and others in int8"
        notes |= {site.name: reason for site in kept}
        grids = {}


class _Simulation:
    """A network in which any layers can be rounded, with the f32 results of the samples."""

    def __init__(self, network: Network, samples: Sequence[Sample]) -> None:
        self._run, self._samples = _runner(network), samples
        self._shape = network.inputs[-1].shape
        results = [self._run(*sample, self._settings({}, ())) for sample in samples]
        *self._expected, least, greatest = zip(*results, strict=True)
        self._ranges = np.min(least, 0).tolist(), np.max(greatest, 0).tolist()
        self._alone: dict[Product, float] = {}

    def grids(self, sites: Sequence[Product], notes: dict[str, str]) -> dict[Product, Grid]:
        grids = {}
        for site, least, greatest in zip(sites, *self._ranges, strict=True):
            width = max(greatest, 0) - min(least, 0)
            if 1e-30 < width < 1e30:
                grids[site] = Grid.covering(least, greatest)
            else:
                notes[site.name] = "on the samples its input is all zeros, or out of range"
        return grids

    def within(
        self,
        allowed: float,
        grids: dict[Product, Grid],
        sites: Sequence[Product],
        notes: dict[str, str],
    ) -> dict[Product, Grid]:
        """Keep the most layers that stay within an error, the least harmful first."""
        if not self._alone:
            if self.error(grids, sites) <= allowed:
                return grids
            with progress("Calibrating", len(grids)) as bar:
                for site, grid in grids.items():
                    self._alone[site] = self.error({site: grid}, sites, _RANKING_SAMPLES)
                    bar.advance()
        ranked = sorted(grids.items(), key=lambda pair: self._alone[pair[0]])
        counts = range(1, len(ranked) + 1)
        count = bisect.bisect(counts, allowed, key=lambda n: self.error(dict(ranked[:n]), sites))
        for site, _ in ranked[count:]:
            harm = f"alone it adds an error of {self._alone[site]:.2g}"
            notes[site.name] = f"int8 would break the tolerance: {harm}"
        return dict(ranked[:count])

    def error(
        self, grids: Mapping[Product, Grid], sites: Sequence[Product], count: int | None = None
    ) -> float:
        settings = self._settings(grids, sites)
        return self.error_of(lambda *sample: self._run(*sample, settings)[:-2], count)

    def error_of(self, run: Any, count: int | None = None) -> float:
        """Return the greatest relative error of any output on any sample."""
        results = zip(*(run(*sample) for sample in self._samples[:count]), strict=True)
        pairs = zip(results, self._expected, strict=True)
        return max(error for pair in pairs for error in map(relative_error, *pair))

    def _settings(self, grids: Mapping[Product, Grid], sites: Sequence[Product]) -> Any:
        rows = np.tile(np.array([0, 1, 0], np.float32), (self._shape[0], 1))
        for number, site in enumerate(sites):
            rows[number] = (1, *grids[site]) if site in grids else rows[number]
        return rows


def _runner(network: Network) -> Any:
    """Compile a network for this CPU, as a function that always returns a tuple."""
    model = compile_network(network, None, [Target("cpu")], tuned=False).load()
    return lambda *inputs: y if isinstance(y := model(*inputs), tuple) else (y,)


def _timed(networks: Sequence[Network], sample: Sample) -> list[dict[str, float]]:
    """Return the seconds of a network's layers, and of its whole. A chain's go by the work."""
    artifacts = [compile_network(network, None, [Target("cpu")], True) for network in networks]
    models: list[Any] = [artifact.load() for artifact in artifacts]
    turns = [[model.profile(*sample) for model in models] for _ in range(_TURNS)]
    timed = []
    for artifact, profiles in zip(artifacts, zip(*turns, strict=True), strict=True):
        layers, seconds = artifact.problem.layers, dict[str, float]()
        for row in (row for row in artifact._rows() if row["name"] in profiles[0]):
            whole = statistics.median(profile[row["name"]] for profile in profiles)
            work = {n: layers[n].flops for n in row.get("layers", [row["name"]]) if n in layers}
            seconds |= {n: whole * flops / sum(work.values()) for n, flops in work.items() if flops}
        timed.append(seconds | {_WHOLE: statistics.median(sum(p.values()) for p in profiles)})
    return timed


def _why_not_faster(problem: Problem, target: Target, limit: int) -> str | None:
    plain = replace(problem, epilogue=Epilogue(bias=True))
    numerics: dict[str, Any] = {"dtype": ("u8", "i8"), "accumulator": "i32", "out_dtype": "u8"}
    narrow = replace(problem, **numerics, epilogue=Epilogue(scale=True, bias=True))
    on_cpu, is_linear = target.kind == "cpu", not hasattr(problem, "kernel")
    placed = Placement((), on_cpu and is_linear, on_cpu and limit <= SMALL_WEIGHT)
    (_, before), (filled, after) = (
        search_space(placed.applied_to(p), target).best(Blueprint()) for p in (plain, narrow)
    )
    if not (before and after):
        return "int8 would not run on tensor cores" if filled.tile_kind == "register" else None
    ratio = after / before
    return f"int8 is estimated to take {ratio:.2f} times as long" if ratio > _WORTHWHILE else None


def _checked(network: Network, samples: Any) -> list[Sample]:
    """Return each sample as a list of the network's inputs."""
    names = [spec.name for spec in network.inputs]
    if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
        raise OperandError(
            "samples must be a list, with the network's inputs for one call in each."
        )
    listed = []
    for number, sample in enumerate(samples):
        if isinstance(sample, Mapping):
            if sample.keys() != set(names):
                raise OperandError(f"Sample {number} has {list(sample)}, and must have {names}.")
            sample = tuple(sample[name] for name in names)
        arrays = [np.asarray(x) for x in (sample if isinstance(sample, tuple) else (sample,))]
        if len(arrays) != len(names):
            raise OperandError(f"Sample {number} must be a tuple or a dict of {names}.")
        for spec, x in zip(network.inputs, arrays, strict=True):
            if x.ndim != len(spec.shape):
                wanted = f"{spec.name!r} has {len(spec.shape)} axes, with any batch"
                raise OperandError(f"Sample {number} has shape {x.shape}, and {wanted}.")
            if x.dtype.kind == "f" and not np.isfinite(x).all():
                raise OperandError(f"Sample {number} has a NaN or an infinity in {spec.name!r}.")
        listed.append(arrays)
    distinct = {tuple(hash(x.tobytes()) for x in sample) for sample in listed}
    if len(distinct) < LEAST_SAMPLES:
        raise OperandError(
            f"There are {len(distinct)} different samples, and calibration needs {LEAST_SAMPLES}. "
            "Pass real inputs, better some dozens."
        )
    if all(math.prod(x.shape) > 1 and x.min() == x.max() for sample in listed for x in sample):
        raise OperandError("Each sample is one number throughout. Pass real inputs.")
    return listed
