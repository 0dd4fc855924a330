"""Every number of the CPU cost model, in one record for each family of CPU.

A field that ends in `_cycles` counts cycles of one core. One that ends in `_exposed` is the share
of a transfer from beyond L2 that no other work hides. `scripts/run bench costs` refits them.
"""

from dataclasses import dataclass, replace

from convgen._target import Target
from convgen._target.cpu import AMX, instruction_set


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The numbers that steer the planner. One kernel's time cannot tell them: none is fitted."""

    # A blueprint's estimate is a weighted mean over machines of several sizes, as (weight, cores).
    core_mix: tuple[tuple[float, int], ...] = ((0.8, 2), (0.19, 16), (0.01, 64))
    thread_cycles: int = 6_000  # of work, below which one more thread is of no use
    big_problem_cycles: int = 50_000_000  # of work, from which a step must feed the most cores
    few_items_penalty: float = 0.25  # share of its cycles that such a step pays if it does not
    round_cycles: int = 10_000  # for threads to meet between two steps

    # What must fit L2 depends on what else passes through it meanwhile.
    panels_l2_share: float = 0.625  # for packed panels alone, while the left operand streams by
    winograd_l2_share: float = 0.8  # for all of a Winograd item's stages and weights together
    streamed_result_l2s: int = 8  # L2s of result, from which stores bypass the caches
    uncached_weights_l2s: int = 24  # L2s of weights, from which every block reads them from memory
    window_l1_share: float = 0.6  # for an unstaged depthwise window with its filter
    row_l1_share: float = 0.5  # for the rows that an unstaged weight gradient reads for every tap

    # In a network, Winograd's transformed weights come from memory on every call.
    memory_slowdown: float = 3  # times as long from there as from the last cache
    cold_work_share: float = 0.5  # of the other work that does not hide behind them

    swap_time_ratio: float = 0.97  # below which implicit GEMM exchanges M and N
    swap_block_elements: int = 256  # along a side of the block that this comparison assumes
    vnni_gather_share: float = 0.15  # of the multiply, to gather a word's elements from apart
    halo_row_positions: int = 10  # that take as long to stage as starting a row does
    unstaged_tile_vectors: int = 2  # that take as long as starting an unstaged tile does
    least_core_share: float = 0.03  # of a pixel's mean energy, in a tile's weakest one-pixel core
    shortlist_transform_ratio: float = 1.5  # on Winograd's transforms, when forms are shortlisted
    shortlist_weights_exposed: float = 0.5  # of its transformed weights, likewise


@dataclass(frozen=True, kw_only=True)
class Costs(Policy):
    """The rates and overheads that estimate a step's time, by default tuned on Zen 4 and 5."""

    # The core.
    fmas_per_cycle: float = 2  # vector multiply-adds
    loads_per_cycle: float = 2  # vectors or broadcasts
    fma_latency_cycles: float = 5
    load_cycles: float = 0.08  # for each load beside the FMAs, so that fewer loads win a tie
    loop_cycles: float = 0.1  # for each step of a register tile along K
    i32_fmas: float = 3  # that take as long as one multiply-add of i32
    i16_dot_fmas: float = 1.5  # that take as long as one dot product of i16, with its addition
    paired_dot_fmas: float = 2.25  # the same for one of bytes, by way of 16-bit pairs
    bf16_dot_fmas: float = 1  # the same for one of bf16
    amx_cycles: float = 24  # for one product of two tile registers, with its share of the loads
    amx_tile_cycles: float = 150  # to start an AMX tile and to store it, in each block of K
    decode_cycles: float = 0.5  # for each narrow vector that is decoded beside its multiply
    byte_decode_cycles: float = 2  # the same for integers, which take three instructions

    # Memory.
    l2_bytes_per_cycle: float = 32
    far_bytes_per_cycle: float = 12  # from the last cache
    lines_in_flight: float = 48  # prefetched cache lines that may be on their way at once
    crowded_l2_share: float = 0.7  # from which an item's working set starts to miss
    crowding_slowdown: float = 0.3  # share of extra time for each further L2 of working set

    # Moving a tensor to or from a stage.
    run_cycles: float = 4  # to start a run of consecutive elements
    bound_cycles: float = 2  # more for each bound that the run checks
    outer_axes_cycles: float = 2  # more if its start takes several divisions
    gather_cycles: float = 1.5  # for each lane of a gather
    vnni_cycles: float = 1.5  # for each load that goes into a vector of words
    narrow_mask_cycles: float = 1  # for each element of a word, if a load masks those one by one
    shuffle_cycles: float = 0.5  # for each vector at each level of a transpose
    pack_transfers: float = 1.5  # of each packed weight, to or from the last cache
    split_k_transfers: float = 2.5  # of each partial sum, likewise

    # Implicit GEMM.
    tile_cycles: float = 12  # to start a register tile, in each block of K
    block_cycles: float = 200  # to start a block
    in_place_exposed: float = 0.25  # of an operand that the multiply reads where it lies
    lhs_fill_exposed: float = 0.125  # more if the left operand is staged
    rhs_fill_exposed: float = 0.5  # in all, if the right operand is staged

    # Direct convolution and GEMV.
    direct_tile_cycles: float = 20  # to start a register tile, in each block of channels
    accumulate_cycles: float = 2  # to add one vector of sums to those in a stage
    direct_exposed: float = 0.5  # of the data and the result
    direct_crowded_l2_share: float = 0.4  # as `crowded_l2_share`, of the stages alone
    dots_tile_cycles: float = 6  # for each position, to add up its lanes and store the sum
    gemv_result_cycles: float = 20  # to add up the lanes of one result
    unstaged_item_cycles: float = 100  # to start an item that fills no stage

    # Depthwise, through a stage.
    depthwise_tile_cycles: float = 16  # to start a register tile
    depthwise_fill_cycles: float = 4  # for each staged position, whatever its channels
    depthwise_exposed: float = 0.5  # of the data and the result
    aligned_run_lines: float = 2  # that take as long as starting a run of whole cache lines
    ragged_run_lines: float = 6  # the same for any other run
    gradient_loop_cycles: float = 2  # for each pass of a weight gradient's unrolled loop
    gradient_row_cycles: float = 24  # to start each of its rows
    gradient_tile_cycles: float = 100  # to start each of its tiles
    gradient_tap_cycles: float = 8  # more for each tap of the tile

    # Depthwise, with no stage.
    aligned_load_cycles: float = 1.15  # for each vector at each tap
    straddling_load_cycles: float = 1.8  # the same where a vector may lie in two cache lines
    least_tap_cycles: float = 3  # for a tap's loads, however few
    tap_loop_cycles: float = 1  # more for each tap
    unstaged_exposed: float = 1 / 3  # of the data and the result
    unstaged_tile_cycles: float = 14  # to start a tile at one position
    interleave_cycles: float = 1.3  # for each shuffle of taps into words, with its loads
    unstaged_row_cycles: float = 20  # to start a weight gradient's row at one tap

    # Winograd.
    patch_cycles: float = 12  # to start transforming one vector of patches
    transform_cycles: float = 0.45  # for each point, along each transformed axis
    spill_cycles: float = 0.5  # for each point, each time that the points outgrow the registers
    point_cycles: float = 1.2  # to store or load a point
    element_cycles: float = 0.5  # to load or store an element of the patch
    element_bound_cycles: float = 0.2  # more for each bound that it checks
    strip_vector_cycles: float = 3  # for each vector that is transposed through a strip
    strided_lane_cycles: float = 2  # for each lane of a patch that is gathered
    plane_cycles: float = 10  # to start one point's product with one panel
    lattice_cycles: float = 25  # for each pixel of a strided patch, however few its channels
    doubt_cycles: float = 6  # for each vector and each tap, in a tile that may hold an outlier
    winograd_exposed: float = 1 / 3  # of weights and stages that do not stay in L2
    winograd_time_ratio: float = 1.1  # measured over estimated time, beside implicit GEMM's


_AVX512 = Costs(narrow_mask_cycles=0)  # Its masks have a bit for each byte.
FAMILIES = {
    "x86-64": Costs(),
    "x86-64-v2": Costs(),
    "x86-64-v3": Costs(spill_cycles=2),  # A Winograd patch outgrows its 16 registers far more.
    "x86-64-v4": _AVX512,  # Skylake to Cooper Lake
    "x86-64-v4+vbmi": _AVX512,  # Zen 4, Ice Lake and later
    "x86-64-v4+vbmi+amx": replace(_AVX512, bf16_dot_fmas=2.2),  # Sapphire Rapids and later
    "aarch64": Costs(),
}


def family(target: Target) -> str:
    """Name a target's entry in `FAMILIES`, by its features alone: it may name no CPU model."""
    isa = instruction_set(target.features)
    name = isa.llvm_name if isa.architecture == "x86_64" else isa.architecture
    if "avx512vbmi" not in target.features:
        return name
    return f"{name}+vbmi" + "+amx" * AMX.issubset(target.features)
