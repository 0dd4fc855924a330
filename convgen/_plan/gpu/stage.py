"""How a workgroup's block lies in shared memory, and which thread moves which part of it.

Each dimension of the block is three axes: (partition, owner, tile) for M and N, and
(panel, partition, tile) for K. A layout is then nothing but an order of six axes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from convgen._blueprint import Blueprint, Triple
from convgen._plan.gpu.access import VECTOR_BYTES, Point, points
from convgen._plan.gpu.matrix import Dim, Order, Orders
from convgen._plan.view import Affine, Axes, Axis, ceil_div, extent
from convgen._target.gpu import WARP

# Memory is fetched in sectors. A narrower panel would waste part of each, and a wider one would
# put the tiles that neighbouring threads read further apart than a swizzle can spread.
_SECTOR_BYTES = 32

SWIZZLE_BYTES = {"none": 0, "b32": 32, "b64": 64, "b128": 128}


@dataclass(frozen=True)
class Stage:
    """A block of one matrix, and its vectors shared out in turns.

    Each team of threads has `share` consecutive vectors, and its thread u takes u, u + team, ...
    """

    order: Order
    axes: Axes
    width: int
    team: int
    share: int
    swizzle: int = 0

    @property
    def size(self) -> int:
        return extent(self.axes)

    @property
    def turns(self) -> int:
        return ceil_div(self.share, self.team)

    @property
    def regular(self) -> bool:
        """Whether a turn moves every thread alike, because no index carries into the next axis."""
        return all(self._fits(count * self.width) for count in (self.team, self.share)) and (
            self.share % self.team == 0
        )

    def _fits(self, count: int) -> bool:
        for axis in reversed(self.axes):
            if count % axis.extent:
                return axis.extent % count == 0
            count //= axis.extent
        return True


@dataclass(frozen=True)
class Staging:
    """What a complete blueprint makes of a workgroup, whatever the problem's size."""

    tile: Triple
    partition: Triple
    owners: Triple
    loader: str
    swizzles: tuple[str, str]
    depth: int
    prefetch: bool
    fillers: int
    buffering: str
    orders: Orders
    itemsize: int

    @classmethod
    def of(cls, given: Blueprint, orders: Orders, itemsize: int) -> "Staging":
        fields = vars(given)
        swizzle = fields["swizzle"]
        return cls(
            **{
                name: fields[name] for name in ("tile", "partition", "depth", "prefetch", "fillers")
            },
            owners=fields["stage"],
            buffering=fields["partition_buffering"],
            loader=fields["algorithm"].rpartition("_")[2],
            swizzles=(swizzle, swizzle) if isinstance(swizzle, str) else swizzle,
            orders=orders,
            itemsize=itemsize,
        )

    @cached_property
    def axes(self) -> dict[Dim, Axes]:
        sector = max(1, _SECTOR_BYTES // (self.tile[Dim.K] * self.itemsize))
        per_panel = math.gcd(self.partition[Dim.K], sector)
        axes = {}
        for dim in Dim:
            outer = {"partition": self.partition[dim], "owner": self.owners[dim]}
            if dim == Dim.K:
                outer = {"panel": self.partition[dim] // per_panel, "partition": per_panel}
            extents = outer | {"tile": self.tile[dim]}
            axes[dim] = tuple(Axis(f"{name}_{dim.name}", n) for name, n in extents.items())
        return axes

    @property
    def sum_axes(self) -> Axes:
        """The owners, with neighbouring threads along the result's rows, then what each holds."""
        major, minor = (self.axes[dim] for dim in self.orders.out)
        return major[1], minor[1], major[0], major[2], minor[0], minor[2]

    @property
    def product_axes(self) -> Axes:
        """The owners, the loops over a partition from the outermost in, and a tile's K, M and N."""
        m, n, k = (self.axes[dim] for dim in Dim)
        # The inner loop's fragments all stay in registers, so it is the shorter if it may be.
        swap = self.buffering == "single" and m[0].extent * m[2].extent > n[0].extent * n[2].extent
        outer, inner = (m[0], n[0]) if swap else (n[0], m[0])
        return *self.sum_axes[:2], k[0], k[1], outer, inner, k[2], m[2], n[2]

    def block(self, dim: Dim) -> int:
        return extent(self.axes[dim])

    def coordinate(self, dim: Dim) -> Affine:
        """The index within the block, from the axes of `dim`."""
        outer, middle, tile = self.axes[dim]
        return (outer.index * middle.extent + middle.index) * tile.extent + tile.index

    @property
    def widest(self) -> int:
        return VECTOR_BYTES // self.itemsize

    @property
    def computers(self) -> int:
        """The threads that own tiles. They come first."""
        return math.prod(self.owners)

    @property
    def threads(self) -> int:
        return self.computers + self.fillers * WARP

    @property
    def loaders(self) -> int:
        """The threads that fill stages. They come last."""
        return self.fillers * WARP or self.computers

    @property
    def accumulators(self) -> int:
        return self.block(Dim.M) * self.block(Dim.N) // self.computers

    @property
    def sum_registers(self) -> int:
        return self.accumulators * self.itemsize // 4

    @cached_property
    def stages(self) -> tuple[Stage, Stage]:
        lhs, rhs = map(self._operand, (self.orders.lhs, self.orders.rhs), self.swizzles)
        return lhs, rhs

    @property
    def slot_bytes(self) -> int:
        return sum(stage.size for stage in self.stages) * self.itemsize

    @property
    def fetched(self) -> int:
        """How many scalars a thread loads for one slot."""
        return sum(stage.turns * stage.width for stage in self.stages)

    def slices(self, budget: int) -> tuple[Stage, list[Point]]:
        """The largest slice of the sums within `budget` bytes, or the least, and where each is."""
        options = list(self._slicings())
        fitting = (each for each in options if each[0].size * self.itemsize <= budget)
        stage, cut = next(fitting, options[-1])
        return stage, list(points({axis: axis.extent for axis in cut}))

    def _slicings(self) -> Iterator[tuple[Stage, Axes]]:
        """Slices cut across registers only, so that every thread has a part in each."""
        major, minor = (self.axes[dim] for dim in self.orders.out)
        cuts, width = (major[0], major[2], minor[0]), math.gcd(self.widest, extent(minor[1:]))
        for count in range(len(cuts) + 1):
            axes = tuple(replace(a, extent=1) if a in cuts[:count] else a for a in major + minor)
            stage = Stage(self.orders.out, axes, width, self.threads, extent(axes) // width)
            yield stage, cuts[:count]

    def _operand(self, order: Order, swizzle: str) -> Stage:
        major, minor = (self.axes[dim] for dim in order)
        if self.loader == "strided":
            axes, row = major + minor, extent(minor)
        else:
            k_minor = order[1] == Dim.K
            tiles = (minor[0], *major[:2], minor[1]) if k_minor else major[:2] + minor[:2]
            axes, row = (*tiles, major[2], minor[2]), minor[2].extent
        width = math.gcd(self.widest, row)
        team = min(WARP, self.loaders) if self.loader == "tilewise" else self.loaders
        share = extent(axes) // width // (self.loaders // team)
        return Stage(order, axes, width, team, share, SWIZZLE_BYTES[swizzle])
