"""The roofline chart: the most flops a second at each arithmetic intensity."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from convgen._driver.report.page import FAINT, MARK, Markup, element, label, line, picture
from convgen._driver.roofline import Roofline

# The plot's corner and size, in pixels.
_LEFT, _TOP, _WIDTH, _HEIGHT = 62, 12, 440, 220


class Dot(NamedTuple):
    name: str
    flops_per_byte: float
    flops_per_second: float


def roofline_chart(roofline: Roofline, dots: Sequence[Dot]) -> Markup:
    """Draw the dots under the roof. Both axes are logarithmic."""
    peak, bandwidth = roofline.flops_per_second, roofline.bytes_per_second
    dots = [dot for dot in dots if dot.flops_per_byte and dot.flops_per_second]
    ridge = peak / bandwidth
    across = _decades([ridge / 10, ridge * 10, *(dot.flops_per_byte for dot in dots)])
    up = _decades([10 ** across[0] * bandwidth, peak * 1.2, *(d.flops_per_second for d in dots)])

    def at(intensity: float, rate: float) -> tuple[float, float]:
        x = (math.log10(intensity) - across[0]) / (len(across) - 1)
        y = (math.log10(rate) - up[0]) / (len(up) - 1)
        return _LEFT + _WIDTH * x, _TOP + _HEIGHT * (1 - y)

    least, most, bottom, shapes = (
        10.0 ** across[0],
        10.0 ** across[-1],
        _TOP + _HEIGHT,
        list[Markup](),
    )
    for power in across:
        x, _ = at(10.0**power, peak)
        shapes += (
            line((x, _TOP), (x, bottom), stroke=FAINT),
            label(x, bottom + 12, f"{10.0**power:g}"),
        )
    for power in up:
        _, y = at(least, 10.0**power)
        shapes.append(line((_LEFT, y), (_LEFT + _WIDTH, y), stroke=FAINT))
        shapes.append(label(_LEFT - 6, y, _rate(10.0**power), "end"))
    roof = at(least, least * bandwidth), at(ridge, peak), at(most, peak)
    shapes += (
        line(*roof, stroke_width=2),
        label(roof[2][0], roof[2][1] - 10, f"{_rate(peak)}FLOP/s", "end"),
    )
    shapes.append(label(_LEFT + _WIDTH / 2, bottom + 30, "flops for each byte of memory"))
    for dot in dots:
        x, y = at(dot.flops_per_byte, dot.flops_per_second)
        shapes.append(
            element("circle", element("title", dot.name), cx=x, cy=y, r=5, fill=MARK, opacity=0.7)
        )
    return picture(_LEFT + _WIDTH + 24, bottom + 42, shapes)


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)


def _rate(flops: float) -> str:
    unit, prefix = (1e12, "T") if flops >= 1e12 else (1e9, "G")
    return f"{flops / unit:.4g} {prefix}"
