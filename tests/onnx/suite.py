"""ONNX's own tests of single nodes, through `convgen.onnx`. Each runs in a process that may crash."""

import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import convgen.onnx
from convgen import ProblemError
from convgen._workers import WorkerError, pool


def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def judge(model, data_sets, rtol, atol):
    try:
        prepared = convgen.onnx.prepare(model)
        for inputs, expected in data_sets:
            results = prepared.run([np.asarray(as_array(each)) for each in inputs])
            for result, wanted in zip(results, map(as_array, expected), strict=True):
                assert (result.shape, result.dtype) == (np.shape(wanted), wanted.dtype)
                if result.dtype.kind in "iub":
                    np.testing.assert_array_equal(result, wanted)
                    continue
                # ONNX's own runner allows bf16 this much.
                own = max(rtol, 2**-6) if result.dtype.name == "bfloat16" else rtol
                np.testing.assert_allclose(result.astype(float), wanted.astype(float), own, atol)
    except ProblemError as error:
        return "refused", str(error)
    except AssertionError as error:
        return "wrong", str(error) or "Its shape or its dtype differs."
    return "passed", ""


def outcomes(chosen, report=lambda name, outcome: None):
    """Return "passed", "refused", "wrong" or "failed" for each case by name, with the reason."""
    found = {}

    def run(case, _):
        arguments = case.model, case.data_sets, case.rtol, case.atol
        with pool.borrowed() as worker:
            try:
                return worker.call(f"{__package__}.suite:judge", *arguments, seconds=120)
            except (WorkerError, convgen.ConvgenError) as error:
                return "failed", str(error)

    def keep(case, outcome):
        found[case.name] = outcome
        report(case.name, outcome)

    pool.spread(run, chosen, None, keep)
    return found


if __name__ == "__main__":
    wanted = [each for each in cases() if any(word in each.name for word in sys.argv[1:] or [""])]
    results = outcomes(wanted, lambda name, o: print(name, o[0], *o[1].split()[:60], flush=True))
    print(dict(Counter(kind for kind, _ in results.values())))
