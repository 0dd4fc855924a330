"""How the function of a payload takes a problem's operands, where that is not the problem's way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from convgen._problem.tensor import TensorSpec


@dataclass(frozen=True)
class Signature:
    """An argument holds the same bytes as each operand that it feeds, in a shape of its own."""

    arguments: tuple[TensorSpec, ...]
    result: TensorSpec
    # For each of the problem's operands, the place of its argument.
    sources: tuple[int, ...]

    @classmethod
    def plain(cls, operands: tuple[TensorSpec, ...], result: TensorSpec) -> Self:
        return cls(operands, result, tuple(range(len(operands))))

    def at(self, extents: Sequence[int]) -> Self:
        """Return the signature of a call that has these extents."""
        arguments = tuple(each.at(*extents) for each in self.arguments)
        return replace(self, arguments=arguments, result=self.result.at(*extents))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        *arguments, result = (
            TensorSpec(**each | {"shape": tuple(each["shape"])})
            for each in (*record["arguments"], record["result"])
        )
        return cls(tuple(arguments), result, tuple(record["sources"]))
