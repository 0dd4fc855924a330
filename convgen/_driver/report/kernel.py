"""A kernel's report: its blocks, its registers, on a GPU its shared memory, and its roofline."""

from collections.abc import Iterator

from convgen._codegen.backends import search_space
from convgen._codegen.core.nest import Loop, loops_of
from convgen._codegen.core.split_k import split_length
from convgen._codegen.cpu.machine import Machine
from convgen._codegen.gpu import planner
from convgen._codegen.gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._driver.explain import Explanation
from convgen._driver.report import workgroup
from convgen._driver.report.chart import Dot, roofline_chart
from convgen._driver.report.page import (
    INK,
    Markup,
    box,
    colour,
    label,
    line,
    page,
    picture,
    section,
    table,
)
from convgen._support.integers import ceil_div

# The most blocks that are drawn along a side, and the most stages along K.
_MOST_BLOCKS, _MOST_STAGES = 48, 120
# The room for a picture, in pixels.
_WIDTH, _HEIGHT, _MARGIN = 440, 210, 62


def kernel_report(explained: Explanation) -> str:
    rows = ((name, text) for name, lines in explained.rows().items() for text in lines or ["none"])
    figures = section("Figures", "What explain() says.", table((), rows), wide=True)
    pictures = _pictures(explained) if explained.problem.flops else ()
    return page(f"{explained.problem} for {explained.target}", [*pictures, figures])


def _pictures(explained: Explanation) -> Iterator[Markup]:
    problem, filled, target = explained.problem, explained.blueprint, explained.target
    cuts = search_space(problem, target).cuts(filled)
    yield _blocks(explained, loops_of(filled, cuts, False, target.kind != "cpu"))
    if target.kind == "cpu":
        yield _register_tile(explained)
    else:
        kernels = planner.plan(problem, filled, target).kernels.values()
        if gemm := next((kernel for kernel in kernels if isinstance(kernel, GemmKernel)), None):
            yield from (workgroup.owners(gemm), workgroup.banks(gemm), workgroup.ring(gemm))
    flops, rates = explained.work.flops, explained.roofline
    dot = Dot("the kernel", flops / explained.tensor_bytes, flops / explained.roofline_seconds)
    caption = f"The dot is its best case, {explained.rows()['roofline'][0]}. Nothing was timed."
    yield section("On its roofline", caption, roofline_chart(rates, [dot]))


def _blocks(explained: Explanation, loops: list[Loop]) -> Markup:
    """Draw the largest product's result in blocks, and its K in splits and stages."""
    extents = explained.contractions[0]
    steps = {loop.dim: loop.size for loop in reversed(loops) if loop.level != "split"}
    down, across = ("m", "batch") if "batch" in steps else ("m", "n")
    sides = [(extents[dim], steps.get(dim, extents[dim])) for dim in (down, across)]
    rows, columns = (min(ceil_div(*side), _MOST_BLOCKS) for side in sides)
    height, width, shapes = _HEIGHT / rows, _WIDTH / columns, []
    for row in range(rows):
        for column in range(columns):
            x, y = _MARGIN + column * width, 24 + row * height
            used = [
                min(1, total / size - n)
                for (total, size), n in zip(sides, (row, column), strict=True)
            ]
            shapes += [box(x, y, width, height, "#eef0f4")] * (min(used) < 1)
            shapes.append(box(x, y, width * used[1], height * used[0], colour(0, 72)))
    names = [
        f"{dim.upper()} = {total:,}" for dim, (total, _) in zip((down, across), sides, strict=True)
    ]
    shapes.append(label(_MARGIN + _WIDTH / 2, 10, names[1].replace("BATCH", "groups")))
    turned = f"rotate(-90 {_MARGIN - 16} {24 + _HEIGHT / 2})"
    shapes.append(label(_MARGIN - 16, 24 + _HEIGHT / 2, names[0], transform=turned))

    k, splits, top = extents["k"], explained.blueprint.split_k or 1, _HEIGHT + 40
    interval = split_length(k, splits)
    stages = ceil_div(interval, steps.get("k", interval))
    for split in range(shown := min(splits, _MOST_STAGES)):
        left, span = _MARGIN + split * _WIDTH / shown, _WIDTH / shown
        shapes.append(box(left, top, span, 22, colour(split + 1)))
        for stage in range(1, stages if splits * stages <= _MOST_STAGES else 0):
            x = left + stage * span / stages
            shapes.append(line((x, top + 6), (x, top + 16), stroke=INK, stroke_width=0.5))
    shapes.append(label(_MARGIN + _WIDTH / 2, top + 36, f"K = {k:,}: {splits} × {stages} stages"))
    counts = " × ".join(f"{ceil_div(*side):,}" for side in sides)
    caption = (
        f"{counts} blocks of {sides[0][1]:,} × {sides[1][1]:,}. Grey lies outside the problem."
    )
    caption += f" The first {_MOST_BLOCKS} of a side are drawn." * any(
        ceil_div(*side) > _MOST_BLOCKS for side in sides
    )
    caption += " Each colour along K is a split." * (splits > 1)
    if not {"m", "k"} <= steps.keys():
        caption += (
            f" The method {explained.blueprint.method} cuts the other sides in its own units."
        )
    return section("Blocks and splits", caption, picture(_MARGIN + _WIDTH + 8, top + 48, shapes))


def _register_tile(explained: Explanation) -> Markup:
    rows, columns, _ = explained.blueprint.tile or (1, 1, 1)
    lanes = Machine.of(explained.target, explained.problem).lanes
    # A tile that is narrower than a vector has a whole vector of partial sums for each element.
    vectors = columns // lanes if columns % lanes == 0 else columns
    side, shapes = min(24, _WIDTH / (vectors * lanes), _HEIGHT / rows), []
    for row in range(rows):
        for lane in range(vectors * lanes):
            shade = colour(row * vectors + lane // lanes)
            shapes.append(box(lane * side, row * side, side, side, shade))
    caption = (
        f"One thread owns a whole block, and keeps this tile of it in registers: "
        f"{rows} × {vectors} vectors of {lanes} lanes. Each colour is a vector."
    )
    return section("Who owns which sums", caption, picture(_WIDTH, rows * side + 2, shapes))
