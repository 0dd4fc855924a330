"""What a tuning is asked to do, and what comes of it."""

import math
from dataclasses import dataclass
from numbers import Real

from convgen._driver.cache.records import Record
from convgen._problem.blueprint import Blueprint
from convgen._support.errors import BlueprintError
from convgen._target import Target


@dataclass(frozen=True)
class TuningOptions:
    target: Target
    budget: float
    device: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        budget = self.budget
        if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < budget < math.inf:
            raise BlueprintError(f"budget={budget!r} must be a number of seconds above 0.")


@dataclass(frozen=True)
class Outcome:
    """The result of tuning one problem."""

    blueprint: Blueprint
    inferred: Blueprint
    # None if no two blueprints could be compared.
    record: Record | None
    # The measured and the estimated time of each candidate, relative to the inferred blueprint's.
    timed: dict[Blueprint, tuple[float, float]]
    # The candidates that failed, each with the reason.
    rejected: dict[Blueprint, str]
    inferred_seconds: float
