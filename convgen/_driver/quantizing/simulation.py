"""Measures the ranges of a network's tensors, and the error that rounding its layers would add."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convgen._driver.networks import compile_network
from convgen._driver.quantizing.samples import Sample
from convgen._frontends.network import Network
from convgen._graph.graph import Graph
from convgen._graph.passes import calibration
from convgen._graph.passes.calibration import Grid
from convgen._graph.products import Product
from convgen._problem.verification import relative_error
from convgen._support.progress import progress
from convgen._target import Target

# Layers are ranked by their errors on so many samples, as each takes a call for every layer.
_RANKING_SAMPLES = 2
# A tensor whose range is wider than this, or narrower than its reciprocal, gets no grid.
_WIDEST_RANGE = 1e30

Grids = dict[Product, Grid]


class Simulation:
    """A network in which any of some layers can be rounded, with the f32 results of the samples."""

    def __init__(
        self, graph: Graph, sites: list[Product], weight_limit: int, samples: Sequence[Sample]
    ) -> None:
        self._run = _runner(Network(calibration.simulated(graph, sites, weight_limit)))
        self._sites, self._samples = sites, samples
        results = [self._run(*sample, self._settings({})) for sample in samples]
        *self._expected, least, greatest = zip(*results, strict=True)
        ranges = zip(sites, np.min(least, 0).tolist(), np.max(greatest, 0).tolist(), strict=True)
        # The grid of each layer's input, where the samples give it one.
        self.grids = {
            site: Grid.covering(low, high)
            for site, low, high in ranges
            if 1 / _WIDEST_RANGE < max(high, 0) - min(low, 0) < _WIDEST_RANGE
        }
        # The error of each layer alone, once the layers have had to be ranked.
        self.harm: dict[Product, float] = {}

    def within(self, allowed: float, grids: Grids) -> Grids:
        """Keep the most layers that stay within an error, the least harmful first."""
        if not self.harm:
            if self.error(grids) <= allowed:
                return grids
            with progress("Calibrating", len(grids)) as bar:
                for site, grid in grids.items():
                    self.harm[site] = self.error({site: grid}, _RANKING_SAMPLES)
                    bar.advance()
        ranked = sorted(grids.items(), key=lambda pair: self.harm[pair[0]])
        counts = range(1, len(ranked) + 1)
        count = bisect.bisect(counts, allowed, key=lambda n: self.error(dict(ranked[:n])))
        return dict(ranked[:count])

    def error(self, grids: Mapping[Product, Grid], count: int | None = None) -> float:
        """Return the greatest relative error of any output, on the first `count` samples."""
        settings = self._settings(grids)
        return self._error_of(lambda *sample: self._run(*sample, settings)[:-2], count)

    def real_error(self, network: Network) -> float:
        """Return the same for a network that really is quantised."""
        return self._error_of(_runner(network))

    def _error_of(self, run: Callable[..., Any], count: int | None = None) -> float:
        results = zip(*(run(*sample) for sample in self._samples[:count]), strict=True)
        pairs = zip(results, self._expected, strict=True)
        return max(error for pair in pairs for error in map(relative_error, *pair))

    def _settings(self, grids: Mapping[Product, Grid]) -> Any:
        rows = [(1, *grids[site]) if site in grids else (0, 1, 0) for site in self._sites]
        return np.array(rows, np.float32)


def _runner(network: Network) -> Callable[..., Any]:
    """Compile a network for this CPU, as a function that always returns a tuple."""
    model = compile_network(network, None, [Target("cpu")], tuned=False).load()
    return lambda *inputs: y if isinstance(y := model(*inputs), tuple) else (y,)
