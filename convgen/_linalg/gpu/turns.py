"""A thread's turns at the vectors of a stage."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from convgen._ir import gpu
from convgen._ir.value import Condition, Index
from convgen._plan.gpu.stage import Stage, Staging
from convgen._plan.view import Axis, unflatten


@dataclass(frozen=True)
class Turn:
    vector: Index  # its position in the stage
    major: Index
    minor: Index
    live: Condition


def turns(
    staging: Staging,
    stage: Stage,
    thread: Index,
    numbers: Iterable[Index],
    origin: Mapping[Axis, int] | None = None,
) -> Iterator[Turn]:
    """These turns of the `thread`-th thread that works on `stage`, which starts at `origin`."""
    alone = stage.share * stage.width == stage.size
    team, member = (0, thread) if alone else divmod(thread, stage.team)
    first = team * stage.share + member

    def coordinates(vector: Index) -> list[Index]:
        point = unflatten(stage.axes, vector * stage.width)
        return [staging.coordinate(dim).at(point) for dim in stage.order]

    start = [staging.coordinate(dim).at(origin or {}) for dim in stage.order]
    for number in numbers:
        ahead = number * stage.team
        # Where turns are regular, one thread's coordinates differ by constants, which is free.
        parts = map(coordinates, (first, ahead) if stage.regular else (first + ahead,))
        major, minor = map(sum, zip(*parts, start, strict=True))
        last = number if isinstance(number, int) else stage.turns - 1
        live = (last + 1) * stage.team <= stage.share or member + ahead < stage.share
        yield Turn(gpu.as_index(first) + gpu.as_index(ahead), major, minor, live)
