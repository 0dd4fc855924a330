"""What the campaign draws."""

from dataclasses import dataclass, replace

from hypothesis import assume
from hypothesis import strategies as st

from convgen import Blueprint, Conv, Dynamic, Gemm, Target
from convgen._codegen.backends import search_space
from convgen._problem.blueprint import PRESETS
from tests.gpu.strategies import (
    VULKAN_DEVICES,
    aligned_problems,
    cuda_blueprints,
    cuda_targets,
    has_few_phases,
    legal_blueprints,
)
from tests.support import cpu, qemu
from tests.support.numbers import retyped
from tests.support.strategies import (
    MODES,
    OUT_DTYPES,
    convs,
    epilogues,
    gemms,
    in_any_dtype,
    problems,
    with_dynamic_sides,
    with_dynamic_size,
    with_expression,
)

# What a check reports of a case that was rightly refused, or that no reference can judge.
UNCOUNTED = "uncounted"
_CPUS = list(filter(cpu.runs_here, ["cpu", "cpu", "cpu:x86-64-v3", "cpu:x86-64", "cpu:alderlake"]))
# Small caches cut small problems into as many blocks as large ones have.
_CACHES = st.sampled_from([None, None, (4096, 16384), (8192, 65536)])
_PRESETS = st.sampled_from(list(PRESETS)).map(Blueprint.preset)


@dataclass(frozen=True)
class Case:
    """Its `repr` can be pasted into test_found.py. `extents` are those of a dynamic problem."""

    problem: Conv | Gemm
    blueprint: Blueprint | None
    target: Target
    extents: tuple[int | tuple[int, ...], ...] = ()
    # Whether qemu runs it.
    is_emulated: bool = False
    # Whether it is compiled from its linalg, and the inferred script with the blueprint edited in.
    is_edited: bool = False

    @property
    def label(self):
        device = "qemu" if self.is_emulated else self.target.kind
        return f"{'edited scripts' if self.is_edited else 'kernels'} on {device}"


@dataclass(frozen=True)
class Seeded:
    """A case that a function of `tools.fuzz.checks.DRAWN` draws by itself, from a seed."""

    kind: str
    seed: int
    target: Target

    @property
    def label(self):
        return f"{self.kind} on {self.target.kind}"


@st.composite
def _varied(draw, base, retypes=True):
    """A problem of `base` that may also be in other dtypes, strict or dynamic, and its extents."""
    problem = draw(in_any_dtype(base) if retypes and draw(st.booleans()) else base)
    if problem.precision == "full":
        problem = replace(problem, strict=draw(st.sampled_from([False] * 7 + [True])))
    if getattr(problem, "op", None) != "backward_weight" and draw(st.integers(0, 4)) == 4:
        problem = replace(problem, epilogue=draw(with_expression(problem.epilogue)))
    if draw(st.sampled_from([True] * 3 + [False] * 2)) or "f4e2m1" in problem.dtype:
        return problem, ()
    if isinstance(problem, Conv) and draw(st.sampled_from([True, True, False])):
        return draw(with_dynamic_size(problem))
    is_flat = any(spec.flat for spec in problem.operands)
    if isinstance(problem, Gemm) and not is_flat and draw(st.sampled_from([True, True, False])):
        return draw(with_dynamic_sides(problem))
    extent = problem.m if isinstance(problem, Gemm) else problem.batch
    most = extent + draw(st.sampled_from([0, 1, 7]))
    return problem.at(Dynamic(max=most)), tuple(sorted({draw(st.integers(0, most)), most}))


@st.composite
def _on_cpu(draw, names=_CPUS, is_emulated=False):
    target = Target(draw(st.sampled_from(names)), caches=draw(_CACHES))
    method = draw(st.sampled_from([*cpu.METHODS, "implicit_gemm"]))
    base = cpu.convs_for(method)
    if method == "implicit_gemm":
        base |= gemms()
    elif method == "direct":
        base |= gemms(m=st.integers(1, 4), a_layout="row", b_layout="col")
    problem, extents = draw(_varied(base))
    given = cpu.blueprints(method, problem, target)
    return Case(
        problem, draw(st.one_of(given, st.none(), given, _PRESETS)), target, extents, is_emulated
    )


@st.composite
def _on_bytes(draw, names, is_emulated=False):
    """A stem or a depthwise layer that a dot instruction can read in place."""
    target, fixed = (
        Target(draw(st.sampled_from(names))),
        {"op": "forward", "layout": "channels_last"},
    )
    if draw(st.booleans()):
        groups = st.sampled_from([37, 16, 32, 48, 64, 70, 131])
        method, base = "depthwise", convs(multiplier=1, groups=groups, **fixed)
    else:
        channels = st.sampled_from([3, 1, 2, 3, 5, 10])
        method, base = "implicit_gemm", convs(groups=1, in_channels=channels, **fixed)
    dtypes = st.sampled_from([("u8", "i8"), "i8", "u8"])
    problem, extents = draw(_varied(in_any_dtype(base, dtype=dtypes), retypes=False))
    ranked = search_space(problem, target).ranked(Blueprint(method=method))
    with_dots = [each for each in ranked if each.tile and each.tile[2] > 1] or [None]
    return Case(problem, draw(st.sampled_from(with_dots)), target, extents, is_emulated)


@st.composite
def _on_gpu(draw, targets):
    target, depthwise = draw(targets), draw(st.sampled_from([False] * 4 + [True]))
    grouped = convs(multiplier=st.sampled_from([1, 1, 2])).filter(lambda conv: conv.groups > 1)
    base = grouped if depthwise else problems()
    problem, extents = draw(_varied(base.filter(has_few_phases)))
    given = legal_blueprints(problem, target, depthwise)
    return Case(problem, draw(given | st.none()), target, extents)


@st.composite
def _on_tensor_cores(draw):
    target, problem = draw(cuda_targets()), draw(aligned_problems().filter(has_few_phases))
    op, is_conv = getattr(problem, "op", "forward"), isinstance(problem, Conv)
    changes = {"epilogue": draw(epilogues(op, has_images=is_conv or problem.batch is not None))}
    if problem.dtype != "f64" and draw(st.booleans()):
        changes["out_dtype"] = draw(st.sampled_from(OUT_DTYPES))
    if is_conv:
        changes["padding_mode"] = draw(st.sampled_from(["zeros"] * 9 + [*MODES]))
    problem, extents = draw(_varied(st.just(replace(problem, **changes)), retypes=False))
    return Case(problem, draw(cuda_blueprints(problem, target) | st.none()), target, extents)


@st.composite
def _repacked(draw):
    """Any layer under asynchronous copies, which few can fetch from as they lie."""
    dtypes = st.sampled_from(["f16", "f16", "bf16", "i8", "f32"])
    base = st.builds(retyped, problems().filter(has_few_phases), dtypes)
    problem, extents = draw(_varied(base, retypes=False))
    algorithm = draw(st.sampled_from(["simple_async_strided", "specialized_async_strided"]))
    asked = Blueprint(algorithm=algorithm, split_k=draw(st.sampled_from([None, None, 2, 9])))
    target = draw(cuda_targets())
    assume(search_space(problem, target).legal([asked]))
    return Case(problem, asked, target, extents)


def _or_edited(cases):
    return st.builds(replace, cases, is_edited=st.sampled_from([False] * 5 + [True]))


def _seeded(kind, *targets):
    return st.builds(Seeded, st.just(kind), st.integers(2**20, 2**31), st.sampled_from(targets))


_HOST, _SMALL_L2 = Target("cpu"), Target("cpu", caches=(8192, 65536))
_EMULATED = ["vulkan", "vulkan", "cuda:sm_80", "cuda:sm_90a"]
_EMULATED += ["cpu:aarch64"] * (not qemu.lacking())
CASES = {
    "cpu": _or_edited(_on_cpu()),
    "vulkan": _or_edited(_on_gpu(VULKAN_DEVICES)),
    "cuda": _or_edited(_on_gpu(cuda_targets()) | _on_tensor_cores() | _repacked()),
    "qemu": _on_cpu(list(qemu.MODELS), is_emulated=True),
    "linalg": _seeded("linalg", _HOST),
    "onnx": _seeded("onnx", *[_HOST] * 7, _SMALL_L2, Target("vulkan"), Target("cuda:sm_80")),
    "nodes": _seeded("nodes", *map(Target, (*_CPUS * 3, *_EMULATED))),
    "chains": _seeded("chains", _SMALL_L2),
    "bytes": _on_bytes(_CPUS) | _on_bytes(_CPUS) | _on_bytes(list(qemu.MODELS), is_emulated=True),
    "narrow": _seeded("narrow", *map(Target, (*_CPUS * 3, "vulkan", "cuda:sm_80")), _SMALL_L2),
    "library": _seeded("library", _HOST),
    "session": _seeded("session", _HOST),
    "quantize": _seeded("quantize", _HOST),
    "torch": _seeded("torch", _HOST),
    "training": _seeded("training", _HOST),
}
