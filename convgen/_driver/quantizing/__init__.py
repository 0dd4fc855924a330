"""`Network.quantize`: finds the layers that gain from int8, and that the tolerance allows."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from convgen._codegen.cpu.arithmetic import gains_from_pairs
from convgen._driver.quantizing.samples import Sample, checked_samples
from convgen._driver.quantizing.simulation import Grids, Simulation
from convgen._driver.quantizing.speed import WORTHWHILE, Race, why_not_faster
from convgen._frontends.network import Network
from convgen._graph.passes import calibration
from convgen._graph.passes.algebra import algebra
from convgen._graph.passes.fold import fold
from convgen._graph.products import Product
from convgen._problem.placement import SMALL_WEIGHT
from convgen._support.errors import ProblemError
from convgen._target import Target, as_target

# The network stays in floats unless it takes at most this share of its time, conversions included.
_WORTHWHILE_IN_ALL = 0.95
# If the real network misses the tolerance, the simulation's is cut by the miss and by this factor.
_CAUTION = 0.9


def quantize(network: Network, samples: Any, tolerance: float, target: str | Target) -> Network:
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 < tolerance < 1:
        raise ProblemError(f"tolerance={tolerance!r} must be a relative error between 0 and 1.")
    if network._graph.is_random:
        raise ProblemError("A network that draws random numbers has no results to be held to.")
    resolved, given = as_target(target), checked_samples(network, samples)
    choice = _Choice(network, resolved)
    choice.drop(choice.estimated_losses())
    if not choice.sites:
        return choice.network()
    simulation = choice.calibrate(given)
    race = Race(network, given[0]) if target == "cpu" else None
    if race and choice.sites:
        slow = ((n, r) for n, r in race.by_layer(choice.network()).items() if r > WORTHWHILE)
        choice.drop({name: f"int8 took {ratio:.2f} times as long here" for name, ratio in slow})
    small = _within(choice, simulation, tolerance)
    if race and choice.sites and (ratio := race.in_all(small)) > _WORTHWHILE_IN_ALL:
        reason = f"the network took {ratio:.2f} times as long here with it and others in int8"
        choice.drop({site.name: reason for site in choice.sites})
        return choice.network()
    return small


class _Choice:
    """The layers that may still become int8, and why each of the others stays in floats."""

    def __init__(self, network: Network, target: Target) -> None:
        self._layers, self._target = network.layers, target
        self._graph = algebra(fold(network._stages["model"]))
        self._limit = SMALL_WEIGHT if gains_from_pairs(target) else np.iinfo(np.int8).max
        self.sites = [s for s in calibration.candidates(self._graph) if s.name in self._layers]
        if not self.sites:
            raise ProblemError("The network has no layer in f32 with constant weights to quantise.")
        self._grids: Grids = {}
        others = self._layers.keys() - {site.name for site in self.sites}
        reason = "it has no integer kernel, or its weights are no f32 constant"
        self._reasons = dict.fromkeys(others, reason)

    @property
    def grids(self) -> Grids:
        return {site: self._grids[site] for site in self.sites}

    def drop(self, reasons: Mapping[str, str]) -> None:
        """Leave the layers of these names in floats."""
        self._reasons = {**reasons, **self._reasons}
        self.sites = [site for site in self.sites if site.name not in reasons]

    def estimated_losses(self) -> dict[str, str]:
        names = (site.name for site in self.sites)
        reasons = {n: why_not_faster(self._layers[n], self._target, self._limit) for n in names}
        return {name: reason for name, reason in reasons.items() if reason}

    def calibrate(self, samples: list[Sample]) -> Simulation:
        simulation = Simulation(self._graph, self.sites, self._limit, samples)
        self._grids = simulation.grids
        reason = "on the samples its input is all zeros, or out of range"
        self.drop({site.name: reason for site in self.without(self._grids)})
        return simulation

    def without(self, kept: Grids) -> Iterable[Product]:
        return (site for site in self.sites if site not in kept)

    def network(self) -> Network:
        small = Network(calibration.quantised(self._graph, self.grids, self._limit))
        small._float_layers = dict(self._reasons)
        return small


def _within(choice: _Choice, simulation: Simulation, tolerance: float) -> Network:
    """Drop the most harmful layers, until the network that is left keeps the tolerance."""
    allowed = tolerance
    while True:
        harmful = choice.without(simulation.within(allowed, choice.grids) if choice.sites else {})
        reason = "int8 would break the tolerance: alone it adds an error of {:.2g}"
        choice.drop({site.name: reason.format(simulation.harm[site]) for site in harmful})
        small = choice.network()
        if not choice.sites or (error := simulation.real_error(small)) <= tolerance:
            return small
        # Its other steps read bytes too, which the simulation leaves out.
        allowed = _CAUTION * min(allowed, simulation.error(choice.grids)) * tolerance / error
