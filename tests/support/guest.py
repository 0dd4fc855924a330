"""Runs under qemu-user: loads each file that it is sent with the real runtime, and calls it."""

import pickle
import sys
import traceback

import convgen


def answer(vmfb, calls):
    loaded = convgen.load(vmfb, threads=2)
    return [loaded(*operands, **named) for operands, named in calls]


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        try:
            outcome = answer(*pickle.load(sys.stdin.buffer))
        except convgen.OperandError as error:
            outcome = error
        except Exception:
            outcome = traceback.format_exc()
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.flush()
