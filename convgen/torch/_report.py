"""Tells the user of work that stays with PyTorch."""

import logging
import warnings

log = logging.getLogger("convgen.torch")


class FallbackWarning(UserWarning):
    """A layer that was given to convgen runs in PyTorch, or unfused. The message says why."""


def report(message: str) -> bool:
    warnings.warn(message, FallbackWarning, stacklevel=2)
    return True


# Dynamo then warns as it traces, and does not break the graph. This is all that
# `torch.compiler.assume_constant_result` does, but for importing Dynamo, which takes seconds.
report._dynamo_marked_constant = True  # type: ignore[attr-defined]
