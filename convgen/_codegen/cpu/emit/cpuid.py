"""Asks the CPU itself for its features, so that a program refuses one that would trap."""

from iree.compiler import ir

from convgen._codegen.ir.build import integer_type
from convgen._codegen.ir.control import branch
from convgen._codegen.ir.functions import call
from convgen._codegen.ir.value import Index, Value, constant, equal, select, unequal
from convgen._program.header import Header
from convgen._target.cpu import AMX

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED_LEAF, _OSXSAVE_BIT = 0x8000_0001, 27
# By CPUID's leaf, subleaf and register, the bit of each feature, under LLVM's name for it.
_BITS = {
    (1, 0, _EDX): {"sse2": 26},
    (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20}
    | {"movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29},
    (7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}
    | {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512vbmi": 1, "avx512vnni": 11},
    (7, 0, _EDX): {"amx-bf16": 22, "amx-int8": 25},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (_EXTENDED_LEAF, 0, _ECX): {"lzcnt": 5},
}
# The bits of XCR0 for the registers that a feature adds, which the operating system must save.
_STATES = {"avx": 0b110, "avx512f": 0b1110_0000}

# On AArch64, the ID register of each feature. Both have their field of four bits at this one.
_ID_REGISTERS, _FIELD_BIT = {"dotprod": 0, "bf16": 1}, 44

FEATURES = (*(name for bits in _BITS.values() for name in bits), *_ID_REGISTERS)


def needed_by(header: Header) -> int:
    """Return a mask, with a bit for each of `FEATURES` that a program uses."""
    used = set(header.target.features) - (set() if header.uses_amx else AMX)
    return sum(1 << bit for bit, feature in enumerate(FEATURES) if feature in used)


def missing_features(architecture: str) -> Index:
    """Emit code that returns a mask, with a bit for each of `FEATURES` that is missing."""
    return _missing_on_x86() if architecture == "x86_64" else _missing_on_aarch64()


def _missing_on_aarch64() -> Index:
    registers = call("id_registers", results=[integer_type(64)] * 2)
    missing = constant(0, ir.IndexType.get())
    for name, number in _ID_REGISTERS.items():
        is_there = unequal(registers[number] >> _FIELD_BIT & 0xF, 0)
        missing |= select(is_there, 0, 1 << FEATURES.index(name))
    return missing


def _missing_on_x86() -> Index:
    word = integer_type(32)
    zero, highest_leaf = constant(0, word), _cpuid(0, 0)[_EAX]
    has_xcr0 = unequal(_cpuid(1, 0)[_ECX] >> _OSXSAVE_BIT & 1, 0)
    (saved,) = branch(has_xcr0, lambda: call("saved_registers", results=[word]), lambda: [zero])
    missing = constant(0, ir.IndexType.get())
    for (leaf, subleaf, register), bits in _BITS.items():
        is_known = leaf == _EXTENDED_LEAF or highest_leaf >= leaf  # or CPUID answers another leaf
        flags = select(is_known, _cpuid(leaf, subleaf)[register], zero)
        for name, bit in bits.items():
            states = _STATES.get(name, 0)
            is_usable = unequal(flags >> bit & 1, 0) & equal(saved & states, states)
            missing |= select(is_usable, 0, 1 << FEATURES.index(name))
    return missing


def _cpuid(leaf: int, subleaf: int) -> list[Value]:
    word = integer_type(32)
    signed = (leaf + 2**31) % 2**32 - 2**31  # as MLIR spells every integer
    return call("cpuid", constant(signed, word), constant(subleaf, word), results=[word] * 4)
