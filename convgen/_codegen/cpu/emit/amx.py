"""AMX's instructions, as inline assembly, since they name their tile registers explicitly."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product

from iree.compiler import ir

from convgen._codegen.core.view import Axis
from convgen._codegen.cpu.arithmetic import DotInstruction
from convgen._codegen.cpu.emit.memory import Buffer
from convgen._codegen.cpu.emit.multiply import Factor
from convgen._codegen.cpu.emit.stages import Stage
from convgen._codegen.cpu.machine import AMX_SIDE, CACHE_LINE
from convgen._codegen.ir.build import create, integer_type
from convgen._codegen.ir.control import loop
from convgen._codegen.ir.functions import routine
from convgen._codegen.ir.value import Index, constant, index
from convgen._problem.blueprint import Triple
from convgen._target.cpu import ARCH_PRCTL, ASK_FOR_STATE, TILE_STATE

_MNEMONICS = {"dot_u8_i8": "tdpbusd", "dot_i8_u8": "tdpbsud", "dot_bf16_bf16": "tdpbf16ps"}
# Registers 0 to 3 hold sums. These hold rows of the left operand, and columns of the right one.
_LHS, _RHS = 4, 6
_WORD = 4  # bytes


def ask_for_amx() -> None:
    """Have Linux let this process use the tile registers. Without that, the first use traps."""
    arguments = f"mov $${ASK_FOR_STATE}, %edi; mov $${TILE_STATE}, %esi"
    clobbers = "~{rax},~{rdi},~{rsi},~{rcx},~{r11},"
    _assemble(f"mov $${ARCH_PRCTL}, %eax; {arguments}; syscall", clobbers=clobbers)


@contextmanager
def configured(depth: int) -> Iterator[None]:
    """Shape the tile registers for instructions that sum `depth` words, and free them after."""
    shapes = [(AMX_SIDE, AMX_SIDE)] * _LHS + [(AMX_SIDE, depth)] * 2 + [(depth, AMX_SIDE)] * 2
    widths, heights = (words * _WORD for _, words in shapes), (rows for rows, _ in shapes)
    layout = struct.pack("<B15x8H16x8B8x", 1, *widths, *heights)
    memory = Buffer.on_stack(CACHE_LINE, integer_type(8))
    memory.store(constant(list(layout), memory.element), 0)
    _assemble("ldtilecfg ($0)", memory.address)
    yield
    _assemble("tilerelease")


def multiply_tile(
    sums: Stage,
    tile: Triple,
    dot: DotInstruction,
    lhs: Factor,
    rhs: Factor,
    axes: tuple[Axis, Axis, Axis],
    count: Index,
    each_step: Callable[[], None],
) -> None:
    """Multiply one tile over `count` words of each run of K, and store its sums.

    `axes` step through the left operand's rows, the runs, and the words of a run.
    """
    (row, run, step), down, across = axes, range(tile[0] // AMX_SIDE), range(tile[1] // AMX_SIDE)

    def move(text: str, buffer: Buffer, offset: Index, pitch: Index) -> None:
        _assemble(text, buffer.address + offset * buffer.itemsize, pitch * buffer.itemsize)

    with routine("multiply_in_tile_registers"):
        for i, j in product(down, across):
            _assemble(f"tilezero %tmm{2 * i + j}")
        for number in loop(0, run.extent):
            for k in loop(0, count, tile[2]):
                a, b = (f.start + number * f.stride(run) + k * f.stride(step) for f in (lhs, rhs))
                for i, j in product(down, across):
                    if not j:
                        pitch = lhs.stride(row)
                        text = f"tileloadd ($0,$1), %tmm{_LHS + i}"
                        move(text, lhs.buffer, a + i * AMX_SIDE * pitch, pitch)
                    if not i:  # a panel is read once, so it is hinted past L1
                        text = f"tileloaddt1 ($0,$1), %tmm{_RHS + j}"
                        move(text, rhs.buffer, b + j * AMX_SIDE, rhs.stride(step))
                    registers = f"%tmm{_RHS + j}, %tmm{_LHS + i}, %tmm{2 * i + j}"
                    _assemble(f"{_MNEMONICS[dot.function]} {registers}")
                each_step()
        for i, j in product(down, across):
            text = f"tilestored %tmm{2 * i + j}, ($0,$1)"
            move(text, sums.buffer, sums.offset(i * AMX_SIDE, j * AMX_SIDE), sums.pitch)


def _assemble(text: str, *operands: Index, clobbers: str = "") -> None:
    words = [index(operand).convert("index_cast", integer_type(64)) for operand in operands]
    constraints = "r," * len(words) + clobbers + "~{memory}"
    effects = ir.UnitAttr.get()
    create(
        "llvm.inline_asm",
        *words,
        asm_string=text,
        constraints=constraints,
        has_side_effects=effects,
    )
