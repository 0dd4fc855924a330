"""Pictures of a GPU workgroup: its owners' sums, its stages' banks, and its ring over time."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from convgen._codegen.gpu.matrix import Dim
from convgen._codegen.gpu.methods.implicit_gemm.banks import byte_of, conflict_ways, first_read
from convgen._codegen.gpu.methods.implicit_gemm.kernel import GemmKernel
from convgen._codegen.gpu.methods.implicit_gemm.stage import StageLayout, Staging
from convgen._codegen.gpu.swizzles import LINE_BYTES, NONE, UNIT_BYTES
from convgen._driver.report.page import INK, MARK, Markup, box, colour, label, picture, section
from convgen._target.gpu import WARP

# The room for the block, in pixels, and the least side of a cell that gets a number.
_WIDTH, _HEIGHT, _LEGIBLE = 330, 260, 15
# The lines of a stage that are drawn, and the pixels of one 16-byte unit.
_LINES, _UNIT_WIDTH, _UNIT_HEIGHT = 8, 30, 15
# The steps of a ring that are drawn.
_STEPS = 10


def owners(kernel: GemmKernel) -> Markup:
    staging, shapes = kernel.staging, []
    (down, across, _), (tall, wide, _) = staging.owners, staging.partition
    rows, columns, by_thread = down * tall, across * wide, staging.kind == "register"
    height, width = _HEIGHT / rows, _WIDTH / columns
    for row, column in itertools.product(range(rows), range(columns)):
        if by_thread:
            place = {Dim.M: row % down, Dim.N: column % across}
            major, minor = staging.orders.out
            owner = place[major] * staging.owners[minor] + place[minor]
        else:
            owner = row // tall * across + column // wide
        shade = colour(owner // WARP, 80 if owner else 45) if by_thread else colour(owner)
        shapes.append(box(column * width, row * height, width, height, shade))
        if min(height * 1.3, width * 0.8) >= _LEGIBLE:
            shapes.append(label((column + 0.5) * width, (row + 0.5) * height, owner, font_size=10))
    m, n, _ = staging.tile
    unit = {"register": "thread", "wgmma": "warp group"}.get(staging.kind, "warp")
    caption = (
        f"A block of {staging.block(Dim.M)} × {staging.block(Dim.N)}, with M downwards. "
        f"Each cell is a tile of {m} × {n}. Each of {down * across} {unit}s owns {tall * wide}. "
    )
    if by_thread:
        caption += "Colours are warps, and the dark tiles are thread 0's."
    elif staging.kind != "cmma":  # whose layout is the hardware's secret
        caption += "On the right is the lane of a warp that holds each pair of a fragment's sums."
        shapes += _fragment(min(staging.instruction.shape[0], 16), _WIDTH + 24)
    return section("Who owns which sums", caption, picture(_WIDTH + 190, _HEIGHT + 2, shapes))


def _fragment(rows: int, left: float) -> Iterator[Markup]:
    """Draw the accumulator of `mma.sync` and `wgmma`: each lane holds two neighbours in a row."""
    for row, pair in itertools.product(range(rows), range(4)):
        lane, x, y = row % 8 * 4 + pair, left + pair * 40, row * _HEIGHT / 16
        yield box(x, y, 40, _HEIGHT / 16, colour(0, 90 if lane else 60))
        yield label(x + 20, y + _HEIGHT / 32, lane, font_size=10)


def banks(kernel: GemmKernel) -> Markup:
    shapes, pitch = list[Markup](), _LINES * _UNIT_HEIGHT + 34
    for row, ring in enumerate(kernel.rings):
        both = dict.fromkeys([replace(ring.stage, swizzle=NONE), ring.stage])
        for column, stage in enumerate(both):
            corner = column * (LINE_BYTES // UNIT_BYTES * _UNIT_WIDTH + 28), row * pitch
            shapes += _stage(kernel.staging, stage, ring.name, *corner)
    caption = (
        "The start of each operand's slot. A line spans the 32 banks once. Each cell is 16 bytes, "
        "with its row's number. Framed cells are read at once, so those in one column take turns."
    )
    return section("Banks of shared memory", caption, picture(520, 2 * pitch, shapes))


def _stage(staging: Staging, stage: StageLayout, name: str, x: float, y: float) -> Iterator[Markup]:
    ways, (read, _) = conflict_ways(staging, stage), first_read(staging, stage) or ([], 0)
    verdict = "" if ways is None else ": no conflict" if ways == 1 else f": {ways}-way conflict"
    swizzle = stage.swizzle.name if stage.swizzle.span else "no swizzle"
    yield label(
        x, y + 10, f"{name}, {swizzle}{verdict}", "start", fill=MARK if ways and ways > 1 else INK
    )
    (rows, columns), per_line = stage.shape, LINE_BYTES // UNIT_BYTES
    starts = itertools.product(range(rows), range(0, columns, stage.width))
    row_of = {byte_of(stage, element) // UNIT_BYTES: element[0] for element in starts}
    framed = {byte_of(stage, element) // UNIT_BYTES for element in read}
    # The lines that the read touches, and then the first ones.
    lines = dict.fromkeys([*sorted(unit // per_line for unit in framed), *range(_LINES)])
    for number, line in enumerate(sorted(list(lines)[:_LINES])):
        for unit in filter(row_of.__contains__, range(line * per_line, (line + 1) * per_line)):
            left, top = x + 1 + unit % per_line * _UNIT_WIDTH, y + 22 + number * _UNIT_HEIGHT
            style = {"stroke": INK, "stroke_width": 1.5} if unit in framed else {}
            shade = colour(row_of[unit], 70 if unit in framed else 92)
            yield box(left, top, _UNIT_WIDTH - 1, _UNIT_HEIGHT - 1, shade, **style)
            yield label(
                left + _UNIT_WIDTH / 2, top + _UNIT_HEIGHT / 2 - 1, row_of[unit], font_size=10
            )


def ring(kernel: GemmKernel) -> Markup:
    staging, slots = kernel.staging, kernel.rings[0].slots
    total = max(kernel.steps, kernel.sweep)
    steps, overlaps = min(total, _STEPS), slots > 1
    ticks = steps + 1 if overlaps else 2 * steps
    width, height, shapes = 460 / ticks, min(34, 230 / slots), []
    for step in range(steps):
        # A slot is free once the step that last had it is multiplied.
        filled = (max(step - slots + 2, 0), step + 1) if overlaps else (2 * step, 2 * step + 1)
        top, multiplied = step % slots * height, (filled[1], filled[1] + 1)
        for (start, end), verb, light in (filled, "fill", 90), (multiplied, "×", 66):
            shapes.append(
                box(54 + start * width, top, (end - start) * width, height, colour(step, light))
            )
            name = f"{verb} {step}" if (end - start) * width > 2 * _LEGIBLE else step
            shapes.append(
                label(54 + (start + end) * width / 2, top + height / 2, name, font_size=11)
            )
    shapes += (label(48, (n + 0.5) * height, f"slot {n}", "end") for n in range(slots))
    shapes.append(label(284, slots * height + 14, "time →"))
    copies = {"sync": "loads and stores", "async": "cp.async", "tma": "TMA"}[staging.copy]
    caption = (
        f"The first {steps} of {total} steps along {'M' if kernel.sweep > 1 else 'K'}. "
        f"A pale bar is the time that a fill by {copies} has to land, and a dark one its multiply."
    )
    caption += " Its loads wait in registers during the multiply before." * staging.prefetch
    return section("The ring", caption, picture(520, slots * height + 26, shapes))
