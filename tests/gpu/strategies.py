"""Hypothesis strategies for blueprints and devices."""

from hypothesis import strategies as st

from convgen import Blueprint, BlueprintError, Target
from convgen._blueprint import SWIZZLES
from convgen._plan.gpu import ImplicitGemm, plan
from convgen._plan.lowering import contractions

SIMPLE = ("simple_sync_cyclic", "simple_sync_strided", "simple_sync_tilewise")

# Lavapipe takes seconds to compile a thread that loads or sums more scalars than this.
_SMALL = 40

_SWIZZLES = st.sampled_from(SWIZZLES[::-1])
_SIDES = st.sampled_from([4, 4, 4, 2, 1, 8, 3, 6])
_COUNTS = st.sampled_from([2, 1, 1, 3])
_STAGES = [(8, 8), (4, 8), (16, 4), (2, 16), (16, 8), (12, 8), (4, 4), (3, 5), (1, 7), (1, 1)]
_FIELDS = {
    "algorithm": st.sampled_from([*SIMPLE, "specialized_sync_cyclic"]),
    "tile": st.tuples(_SIDES, _SIDES, _SIDES),
    "partition": st.tuples(_COUNTS, _COUNTS, st.sampled_from([2, 1, 3, 4, 8])),
    "stage": st.sampled_from([(m, n, 1) for m, n in _STAGES]),
    "swizzle": _SWIZZLES | st.tuples(_SWIZZLES, _SWIZZLES),
    "depth": st.sampled_from([3, 1, 2, 4, 5]),
    "prefetch": st.booleans(),
    "fillers": st.sampled_from([0, 0, 1, 2]),
    "partition_buffering": st.sampled_from(["double", "single"]),
    "split_k": st.sampled_from([1, 1, 2, 3, 7]),
}
_DEPTHWISE_FIELDS = {
    "tile": st.tuples(_SIDES, _SIDES, st.just(1)),
    "split_k": _FIELDS["split_k"],
}

VULKAN_DEVICES = st.sampled_from(
    [Target("vulkan")] * 3 + [Target("vulkan", shared_memory=4096, max_threads=48)]
)


def has_few_phases(problem):
    """Each phase of a data gradient is a kernel to compile."""
    return len(contractions(problem)) <= 4


@st.composite
def legal_blueprints(draw, problem, target, depthwise=False):
    """Starts from a small blueprint, and takes each drawn field that leaves it legal and small."""
    if depthwise:
        fields, choices = {"method": "depthwise"}, _DEPTHWISE_FIELDS
    else:
        fields, choices = {"partition": (1, 1, 2), "stage": (4, 8, 1)}, _FIELDS
    for name in draw(st.permutations(list(choices))):
        changed = fields | {name: draw(choices[name])}
        if _legal_and_small(problem, changed, target):
            fields = changed
    return Blueprint(**fields)


def _legal_and_small(problem, fields, target):
    try:
        kernels = plan(problem, Blueprint(**fields), target).kernels.values()
    except BlueprintError:
        return False
    stagings = [kernel.staging for kernel in kernels if isinstance(kernel, ImplicitGemm)]
    return all(each.fetched <= _SMALL and each.accumulators <= _SMALL for each in stagings)
