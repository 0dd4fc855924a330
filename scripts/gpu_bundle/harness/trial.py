"""A worker's side: all that touches the device. Any of it may hang or crash."""

import functools
import importlib.util
import math
import platform
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import convgen
from convgen import Kernel, Packed, TensorSpec, _devices
from convgen._cores import usable_cores
from convgen._problem import Problem
from convgen._problem.dtypes import NUMPY
from convgen._target import drivers
from convgen._verify import error_bound, random_operands

from . import clocks, pytorch
from .callers import CALLERS
from .manifest import PASSED, SKIPPED

# What a step has found out: values for fields of a `Contender`.
Findings = dict[str, Any]

# A race shows as bits that change from one call to the next.
_REPEATS = 3
# The bytes on each side of the result. They and the result start as all ones, which is a NaN.
_MARGIN, _POISON = 2**16, 0xFF
# The peer may round its partial sums. It is checked only for solving the same problem.
_PEER_BOUND = 1e-2
_THREADS = torch.get_num_threads()


def describe(device: str) -> dict[str, Any]:
    found: dict[str, Any] = {"python": platform.python_version(), "torch": str(torch.__version__)}
    found |= {"processor": _devices.processor(), "cores": usable_cores()}
    if device == "cpu":
        return found | {"device": platform.machine()}
    if not torch.cuda.is_available():
        raise convgen.TargetError(f"PyTorch {torch.__version__} finds no CUDA device.")
    gpu = torch.cuda.get_device_properties(0)
    return found | {
        "device": gpu.name,
        "multiprocessors": gpu.multi_processor_count,
        "driver": drivers.cuda_limits(0).driver,
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),  # type: ignore[no-untyped-call]
    }


def can_profile() -> bool:
    ones = torch.ones(16, device="cuda")
    return bool(clocks.on_device(lambda: ones.sum().item(), calls=2))


def vulkan_device() -> str | None:
    return next(iter(_devices.present("vulkan")), None)


def step(problem: Problem, kind: str, threads: int | None, method: str, *arguments: Any) -> Any:
    """PyTorch shares no memory with Vulkan, so such a kernel's tensors stay on the host."""
    trial = _trial(problem, "cuda" if kind == "cuda" else "cpu")
    trial.threads = threads
    torch.set_num_threads(threads or _THREADS)
    return getattr(trial, method)(*arguments)


@dataclass
class Trial:
    """One problem's operands, and the contenders that have been loaded for it."""

    problem: Problem
    device: str
    threads: int | None = None
    _kernels: dict[str, Kernel] = field(default_factory=dict)
    _calls: dict[str, clocks.Call] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if dynamic := self.problem._dynamic:
            self.problem = self.problem.at(2 * dynamic.max // 3)
        pairs = zip(self.problem.operands, random_operands(self.problem), strict=True)
        self._operands = [each if spec.flat else self._tensor(spec, each) for spec, each in pairs]
        torch.backends.cudnn.benchmark = True
        self._exact = pytorch.answer(self.problem, [*map(self._in_f64, self._operands)])

    def ways(self) -> tuple[str, ...]:
        return pytorch.ways(self.problem)

    def load(self, path: Path) -> Findings:
        """On CUDA, the driver compiles the PTX now, unless its cache has it."""
        start = time.perf_counter()
        try:
            kernel = self._kernels[path.name] = convgen.load(path, threads=self.threads)
        except convgen.TargetError as error:
            if self.device == "cuda":
                raise
            return {"verdict": SKIPPED, "detail": str(error)}  # It lacks a feature or a dtype.
        seconds = time.perf_counter() - start
        out, _ = self._poisoned()
        self._calls[path.name] = functools.partial(kernel, *self._operands, out=out)
        return {"load_seconds": seconds}

    def check(self, name: str, caller: str) -> Findings:
        if caller == "cupy" and not importlib.util.find_spec("cupy"):
            return {"verdict": SKIPPED, "detail": "CuPy is not installed."}
        results = []
        for _ in range(_REPEATS):
            out, margins = self._poisoned()
            result = CALLERS[caller](self._kernels[name], self._operands, out)
            results.append(result.contiguous().view(torch.uint8))
            findings = self._judged(result, error_bound(self.problem))
            if any((each != _POISON).any() for each in margins):
                return findings | {"verdict": "wrong", "detail": "It writes outside its result."}
            if findings["verdict"] != PASSED:
                return findings
        if not all(torch.equal(each, results[0]) for each in results):
            return findings | {"verdict": "wrong", "detail": "Its bits change from call to call."}
        return findings

    def load_peer(self, way: str) -> Findings:
        """cuDNN tries its kernels now, and keeps the fastest."""
        call = pytorch.product(self.problem, self._operands[0], self._operands[1], way)
        wait = getattr(torch, self.device).synchronize
        self._calls[way] = lambda: (call(), wait())
        return self._judged(call(), _PEER_BOUND)

    def time(self, name: str, profiled: bool) -> tuple[float, tuple[float, list[str]] | None]:
        seconds, calls = clocks.on_host(self._calls[name])
        return seconds, clocks.on_device(self._calls[name], calls) if profiled else None

    def _judged(self, result: Tensor, bound: float) -> Findings:
        error = pytorch.error(result, self._exact)
        if error <= bound:
            return {"verdict": PASSED, "error": error}
        if math.isfinite(error):
            detail = f"Its error is {error:.2g}, where {bound:.2g} is allowed."
            return {"verdict": "wrong", "error": error, "detail": detail}
        spoilt = (~result.double().isfinite()).nonzero()
        detail = f"{len(spoilt):,} elements are unwritten or not finite, from {spoilt[0].tolist()}."
        return {"verdict": "wrong", "detail": detail}

    def _poisoned(self) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        spec = self.problem.result
        size = (spec.nbytes + 2 * _MARGIN,)
        room = torch.full(size, _POISON, dtype=torch.uint8, device=self.device)
        before, inside, after = torch.split(room, [_MARGIN, spec.nbytes, _MARGIN])
        return _viewed(spec, inside), (before, after)

    def _tensor(self, spec: TensorSpec, array: Any) -> Tensor:
        stored = (array.mT if spec.column_major else array).reshape(-1).view(np.uint8)
        return _viewed(spec, torch.from_numpy(stored).to(self.device))

    def _in_f64(self, operand: Any) -> Tensor:
        """PyTorch has no tensor for packed or 4-bit operands, so those have stayed on the host."""
        if isinstance(operand, Tensor):
            return operand.double()
        array = operand.unpack() if isinstance(operand, Packed) else operand
        return torch.from_numpy(array.astype(np.float64)).to(self.device)


_trial = functools.lru_cache(1)(Trial)


def _viewed(spec: TensorSpec, storage: Tensor) -> Tensor:
    stored = storage.view(getattr(torch, NUMPY[spec.dtype].name)).view(spec.storage_shape)
    return stored.mT if spec.column_major else stored
