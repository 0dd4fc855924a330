"""A network's report: each step's time against its roofline, with what was fused into it."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from convgen._driver import kernels, stopwatch
from convgen._driver.report.chart import Dot, roofline_chart
from convgen._driver.report.page import INK, Markup, box, colour, page, picture, section, table
from convgen._driver.roofline import Roofline, Work, nominal_roofline
from convgen._problem import Gemm
from convgen._problem.blueprint import Blueprint
from convgen._problem.verification import random_operands
from convgen._runtime.artifact import Artifact
from convgen._support.errors import OperandError, TargetError

# A square product that runs at the peak of the arithmetic, and one of a single row, whose matrix of
# 64 MiB comes from memory.
_SQUARE, _STREAMED = 768, Gemm(1, 4096, 4096, b_layout="col")
_TURNS = 5
# The longest step's bar, in pixels.
_BAR = 200


def network_report(
    artifact: Artifact, rows: Sequence[Mapping[str, Any]], work: Mapping[str, Work]
) -> str:
    network: Any = artifact.problem
    dtypes = Counter(problem.dtype for problem in network.layers.values())
    square = Gemm(*[_SQUARE] * 3, dtype=max(dtypes, key=dtypes.__getitem__, default="f32"))
    try:
        model = artifact.load(seed=0)
        seconds = model.profile(*stopwatch.random_inputs(model._header, 0))
        rates = _measured_roofline(square, artifact)
        source = "It ran here on random inputs. The peaks are those of two large products"
    except (OperandError, TargetError) as error:
        seconds, (rates, machine) = {}, nominal_roofline(square, Blueprint(), artifact.target)
        source = f"Nothing was timed: {error} The peaks are those of {machine}"
    least = {name: rates.seconds(step) for name, step in work.items()}
    source += f": {rates.flops_per_second / 1e9:,.0f} GFLOP/s"
    source += f" and {rates.bytes_per_second / 1e9:,.0f} GB/s."
    longest = max([*seconds.values(), *least.values(), 1e-9])
    cells = [
        _cells(row, seconds.get(row["name"]), least[row["name"]], longest)
        for row in rows
        if row["name"] in least
    ]
    total = f"The roofline allows {1e3 * sum(least.values()):.3g} ms"
    total += f", and the steps take {1e3 * sum(seconds.values()):.3g} ms" * bool(seconds)
    dots = [
        Dot(
            name,
            w.flops / max(w.constant_bytes + sum(w.tensor_bytes), 1),
            w.flops / seconds.get(name, least[name]),
        )
        for name, w in work.items()
        if w.flops
    ]
    header = "step", "kind", "ms", "roofline, ms", "time, with the roofline's part dark", "fused"
    return page(
        f"A network of {len(network.layers)} layers for {artifact.target}",
        [
            section(
                "On its roofline", f"{source} Each dot is a step.", roofline_chart(rates, dots)
            ),
            section("Steps", f"{total}.", table(header, cells), wide=True),
        ],
    )


def _cells(
    row: Mapping[str, Any], seconds: float | None, least: float, longest: float
) -> list[str | Markup]:
    bars = [box(0, 0, _BAR * (seconds or 0) / longest, 14, colour(0))]
    bars.append(box(0, 4, _BAR * least / longest, 6, INK, stroke_width=0))
    kind = getattr(row.get("blueprint"), "method", None) or row["kind"]
    times = "" if seconds is None else f"{1e3 * seconds:.3f}", f"{1e3 * least:.3f}"
    return [
        row["name"],
        kind.replace("_", " "),
        *times,
        picture(_BAR, 14, bars),
        ", ".join(row["fused"]),
    ]


def _measured_roofline(square: Gemm, artifact: Artifact) -> Roofline:
    calls = [
        stopwatch.as_applications_call(made.load(), random_operands(made.problem))
        for made in kernels.compile_many([square, _STREAMED], target=artifact.target)
    ]
    multiplying, streaming = map(statistics.median, stopwatch.take_turns(calls, _TURNS))
    cache = max(artifact.target.caches or [0])
    return Roofline(square.flops / multiplying, _STREAMED.operands[1].nbytes / streaming, cache)
