"""The loop nests of a depthwise convolution of bytes, in words of taps."""

from collections.abc import Sequence

from convgen._codegen.core.view import unflatten
from convgen._codegen.cpu.arithmetic import WIDENED, sign_flip
from convgen._codegen.cpu.emit.frame import Frame, emit_item
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.multiply import Sums
from convgen._codegen.cpu.emit.ranges import IndexRange
from convgen._codegen.cpu.emit.stages import Stage, store_result_tile
from convgen._codegen.cpu.emit.tensors import KernelOperand, Point
from convgen._codegen.cpu.methods.depthwise.dots import (
    LANE_BYTES,
    DotForward,
    PackTapWords,
    tap_words,
)
from convgen._codegen.cpu.methods.depthwise.emit.unstaged import channels_of, tiles_of
from convgen._codegen.ir.build import integer_type
from convgen._codegen.ir.control import fold, loop
from convgen._codegen.ir.functions import call
from convgen._codegen.ir.value import (
    Index,
    Value,
    concatenate,
    constant,
    emit,
    maximum,
    minimum,
    select,
    shaped,
)
from convgen._codegen.mlir.codec import decode


@emit_item.register
def pack_tap_words(step: PackTapWords, frame: Frame, item: Point) -> None:
    s, width, tile, word = step.lanes.sliding, step.width, item[step.grid[0]], integer_type(32)
    view, dtype = step.lanes.filter.view, frame.plan.problem.operands[1].dtype
    weights = KernelOperand(Buffer(frame.buffers[view.tensor].memref), view, width)
    channel, order = minimum(tile * width, s.group.extent - width), _channel_order(width)
    packed, zeros = _packed(frame, step, tile), constant(0, word, width)
    total = zeros
    for row, (taps, dot) in enumerate(tap_words(step.lanes), 1):

        def add_tap(
            tap: Value, words: Value, total: Value, first: int = taps.start, bits: int = dot.bits
        ) -> list[Value]:
            at = unflatten(s.taps, tap) | {s.group: channel}
            weight = decode(dtype, weights.load(at, s.group, width))
            shift = ((tap - first) * bits).convert("index_cast", word)
            return [words | (weight & 2**bits - 1) << shift, total + weight]

        words, total = fold(taps.start, taps.stop, [zeros, total], add_tap)
        packed.store(words.shuffle(order), row, 0)
    packed.store((total * constant(-_shift(frame), word)).shuffle(order), 0, 0)


@emit_item.register
def dot_forward(step: DotForward, frame: Frame, item: Point) -> None:
    part, s, width = step.lanes.part, step.lanes.sliding, step.choice.tile[1]
    positions = IndexRange.whole(*part.m).piece(item[step.grid[0]], step.choice.block[0])
    raw = Buffer(frame.buffers[part.data.tensor].memref, frame.plan.problem.input_zero_point)
    data, result = KernelOperand(raw, part.data, width), frame.result(part.out, part.broadcasts)
    taps, one = IndexRange.whole(*s.taps), IndexRange.whole()
    padding, kept = _padding_pixel(step, frame, item, raw), Stage(frame.stages["sums"], 0)
    for run in positions.runs():
        for x in loop(0, run.count):
            at = run.point(x)
            met = (at | taps.point(tap) for tap in range(taps.most))
            pixels = [
                select(data.holds(p, s.group, 1), raw.address + data.offset(p), padding)
                for p in met
            ]
            for start, stored in tiles_of(step, item):
                loaded = [Buffer.at(pixel, raw.element).load(start, width) for pixel in pixels]
                sums = _sums(
                    step, frame, loaded, _packed(frame, step.packed, stored.start // width)
                )
                tile: Sums = {(0, v): vector for v, vector in enumerate(sums)}
                skipped = 0, stored.start - start
                store_result_tile(tile, kept, True, result, at, one, stored, skipped)


def _sums(step: DotForward, frame: Frame, taps: Sequence[Value], packed: Stage) -> list[Value]:
    """Multiply each tap's bytes with a tile's packed weights. The sums are in channel order."""
    lanes, width = frame.lanes, step.choice.tile[1]
    if _staged(frame) != frame.plan.problem.operands[0].dtype:
        taps = [tap ^ -128 for tap in taps]
    columns = range(0, width, lanes)
    sums = [packed.load(0, column, lanes) for column in columns]
    for row, (some, dot) in enumerate(tap_words(step.lanes), 1):
        words = _interleaved(taps[some.start : some.stop], widens=dot == WIDENED)
        for v, column in enumerate(columns):
            factors = words.shuffle(range(column, column + lanes)), packed.load(row, column, lanes)
            (sums[v],) = call(dot.function, sums[v], *factors, results=[sums[v].type])
    whole, place = concatenate(sums), _channel_order(width).index
    return [whole.shuffle([place(column + lane) for lane in range(lanes)]) for column in columns]


def _interleaved(taps: Sequence[Value], widens: bool) -> Value:
    """Return a word for each channel, with its bytes from each tap, in `_channel_order`."""
    (width,) = taps[0].shape
    zeros = constant(0, taps[0].element, width)
    a, b, c, d = *taps, *[zeros] * (4 - len(taps))
    if widens:
        quarters = [_unpacked(pairs, zeros, 1) for pairs in _unpacked(a, b, 1)]
    else:
        halves = zip(_unpacked(a, b, 1), _unpacked(c, d, 1), strict=True)
        quarters = [_unpacked(first, second, 2) for first, second in halves]
    whole = concatenate([concatenate(pair) for pair in quarters])
    return emit("llvm.bitcast", shaped(integer_type(32), (width,)), whole)


def _unpacked(a: Value, b: Value, size: int) -> list[Value]:
    """Alternate between two vectors' pieces of `size` bytes, as `punpckl` and `punpckh` do."""
    (width,), half = a.shape, LANE_BYTES // 2
    low = [
        source + lane + piece + byte
        for lane in range(0, width, LANE_BYTES)
        for piece in range(0, half, size)
        for source in (0, width)
        for byte in range(size)
    ]
    return [a.shuffle([place + skip for place in low], b) for skip in (0, half)]


def _channel_order(width: int) -> list[int]:
    """List a tile's channels as interleaving leaves them: four from each lane in turn."""
    return sorted(range(width), key=lambda channel: channel % LANE_BYTES // 4)


def _padding_pixel(step: DotForward, frame: Frame, item: Point, raw: Buffer) -> Value:
    """Return the address of a pixel that has the zero point in all channels that an item reads."""
    pixel, width = Buffer.at(frame.stages["padding"].address, raw.element), step.choice.tile[1]
    channels = channels_of(step, item)
    first = maximum(minimum(channels.start, step.channels - width), 0)
    for column in loop(0, channels.count, width):
        pixel.store(raw.outside(width), column)
    return pixel.address - first


def _packed(frame: Frame, step: PackTapWords, tile: Index) -> Stage:
    return Stage(frame.buffers["packed"], step.width, step.start).corner(tile * step.rows, 0)


def _staged(frame: Frame) -> str:
    """Return the dtype in which the instructions take the data. To be widened, it has no sign."""
    dot = frame.step.machine.dot
    assert dot
    return "u8" if dot == WIDENED else dot.lhs


def _shift(frame: Frame) -> int:
    """Return the amount by which the data, as the instructions take it, exceeds its true values."""
    problem = frame.plan.problem
    return problem.input_zero_point + sign_flip(problem.operands[0].dtype, _staged(frame))
