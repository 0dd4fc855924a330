"""What an artifact says about itself. The compiler writes it and the runtime reads it."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from convgen._blueprint import Blueprint
from convgen._problem import Problem, from_record, to_record
from convgen._target import Target

# The header is this reflection string of the function that computes the problem.
REFLECTION_KEY = "convgen"
# A GPU artifact's function that takes what `main` takes, then the buffer that it writes.
INTO = "convgen_into_v1"


@dataclass(frozen=True)
class Header:
    problem: Problem
    blueprint: Blueprint
    target: Target
    # What the target's runtime must know to launch the kernel, as JSON values.
    launch: dict[str, Any]

    def to_reflection(self) -> dict[str, str]:
        record = {
            "problem": to_record(self.problem),
            "blueprint": json.loads(self.blueprint.to_json()),
            "target": asdict(self.target),
            "launch": self.launch,
        }
        return {REFLECTION_KEY: json.dumps(record)}

    @classmethod
    def from_reflection(cls, reflection: dict[str, str]) -> Self:
        record = json.loads(reflection[REFLECTION_KEY])
        blueprint = Blueprint.from_json(json.dumps(record["blueprint"]))
        problem, target = from_record(record["problem"]), Target(**record["target"])
        return cls(problem, blueprint, target, record["launch"])
