"""The types in which a CPU multiplies a problem's operands.

Any operand can be decoded to f32, f64 or i32 as it is staged. Narrow ones may instead be kept two
or four to a 32-bit word, for an instruction that multiplies two words and adds up the products.
"""

from dataclasses import dataclass

from convgen._codegen.core.lowering import contractions, sides
from convgen._codegen.core.view import extent
from convgen._problem import Problem
from convgen._problem.dtypes import bits
from convgen._target import Target

# Up to this many products of 8-bit integers add up exactly in f32, which multiplies faster.
_EXACT_TERMS = 2**24 // 255**2
_DOTS_OF_BYTES = frozenset({"dotprod", "avx512vnni", "avxvnni"})
_OTHER_SIGN = {"i8": "u8", "u8": "i8"}


@dataclass(frozen=True)
class DotInstruction:
    """An instruction, such as VNNI's, that sums the products of two 32-bit words' elements."""

    lhs: str
    rhs: str
    # The amount by which the left operand's staged values exceed its true ones. To correct for it,
    # the kernel subtracts `shift` times the right operand's column sums.
    shift: int = 0
    # Whether it adds pairs of products in 16 bits first, which only small weights cannot saturate.
    by_pairs: bool = False

    @property
    def function(self) -> str:
        return f"dot_{self.lhs}_{self.rhs}" + "_by_pairs" * self.by_pairs

    @property
    def bits(self) -> int:
        return 8 if self.lhs in _OTHER_SIGN else 16

    @property
    def group(self) -> int:
        """Return how many elements a word holds."""
        return 32 // self.bits

    def swapped(self) -> "DotInstruction":
        assert not self.shift
        return DotInstruction(self.rhs, self.lhs, by_pairs=self.by_pairs)


# x86's instruction for bytes of any size, once they are widened to 16 bits.
WIDENED = DotInstruction("i16", "i16")


def sign_flip(stored: str, staged: str) -> int:
    """Return what a byte gains when its top bit is flipped, to give it another signedness."""
    return 0 if staged == stored else 128 if staged == "u8" else -128


def decoded_dtype(problem: Problem) -> str:
    """Return the dtype that operands are decoded to, and that sums then run in."""
    bytewise = problem.accumulator == "i32" and bits(problem.operands[0].dtype) == 8
    if not bytewise or problem._folds_padding:  # which adds up several pixels' sums
        return problem.accumulator
    terms = max(extent(part.k) for part in contractions(problem))
    return "f32" if terms <= _EXACT_TERMS else problem.accumulator


def gains_from_pairs(target: Target) -> bool:
    """Say whether `pmaddubsw` is the target's best instruction for bytes."""
    return "ssse3" in target.features and _DOTS_OF_BYTES.isdisjoint(target.features)


def dot_for(problem: Problem, target: Target) -> DotInstruction | None:
    """Return the target's best dot instruction for the operands, if it has one.

    The right operand keeps its dtype. The left one is staged with whichever signedness the
    instruction requires, and with its zero point left in. Both only add a constant, the `shift`.
    """
    (lhs, rhs), features = (spec.dtype for spec in sides(problem)), set(target.features)
    if lhs == rhs == "bf16" and features & {"avx512bf16", "bf16"}:
        return DotInstruction(lhs, rhs)
    if lhs not in _OTHER_SIGN or rhs not in _OTHER_SIGN:
        return None
    by_pairs = problem._has_small_weights and gains_from_pairs(target)
    if by_pairs or features & _DOTS_OF_BYTES:
        staged = rhs if "dotprod" in features else _OTHER_SIGN[rhs]
        shift = problem.input_zero_point + sign_flip(lhs, staged)
        return DotInstruction(staged, rhs, shift, by_pairs)
    return WIDENED if "sse2" in features else None
