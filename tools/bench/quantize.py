"""Quantises pretrained classifiers with convgen and with ONNX Runtime, and compares the two."""

import random
import time
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import torch

import convgen
from convgen._driver.devices import processor
from convgen._problem.verification import relative_error
from tools.bench.networks import drawn, quantising, zoo
from tools.bench.timing import take_turns, working_peers
from tools.errors import ScriptError
from tools.resnet18.files import read_photograph

_BLOCK_SECONDS = 0.1


def run(options: Namespace) -> None:
    paths = sorted(p for p in options.folder.glob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if len(paths) <= options.samples:
        raise ScriptError(f"{options.folder} must hold over {options.samples} JPEG photographs.")
    random.Random(0).shuffle(paths)
    images = [read_photograph(path) for path in paths[: options.samples + options.held_out]]
    samples, others = images[: options.samples], images[options.samples :]
    print(f"{processor()}. {len(samples)} samples, and {len(others)} other photographs.")
    for name in options.names:
        for threads in options.threads:
            _compare(name, samples, others, threads, options)


def _pretrained(name: str, x: Any) -> bytes:
    model = drawn.libraries()[0].create_model(name, pretrained=True)
    return zoo.to_onnx(model.eval(), torch.tensor(x))


def _compare(name: str, samples: list[Any], others: list[Any], threads: int, options: Any) -> None:
    network = convgen.Network.from_onnx(model := _pretrained(name, samples[0]))
    runners = {"convgen, f32": convgen.compile(network).load(threads=threads)}
    for target in options.targets:
        start = time.perf_counter()
        small = network.quantize(samples, tolerance=options.tolerance, target=target)
        count = sum(problem.accumulator == "i32" for problem in small.layers.values())
        print(
            f"{name}: for {target}, {count} of {len(small.layers)} layers are in "
            f"int8, after {time.perf_counter() - start:.0f} s."
        )
        runners[f"convgen, quantised for {target}"] = convgen.compile(small).load(threads=threads)
    theirs = quantising.quantised(model, *samples)
    for who, call in working_peers(theirs, threads, samples[0]).items():
        runners[f"{who}, ONNX Runtime's quantiser"] = call.func  # type: ignore[attr-defined]
    calls = {who: partial(runner, others[0]) for who, runner in runners.items()}
    seconds = take_turns(calls, options.rounds, block=_BLOCK_SECONDS)
    logits = {who: [np.array(runner(x)) for x in others] for who, runner in runners.items()}
    expected = logits["convgen, f32"]
    print(f"{'':40}      ms  mean error  worst error  same top class")
    for who, results in logits.items():
        errors = list(map(relative_error, results, expected))
        agreement = np.mean(np.argmax(results, -1) == np.argmax(expected, -1))
        figures = f"{np.mean(errors):11.3f} {max(errors):12.3f} {agreement:15.1%}"
        print(f"{who:40} {1e3 * seconds[who]:7.1f} {figures}", flush=True)
