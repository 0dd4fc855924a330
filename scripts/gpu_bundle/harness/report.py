"""Prints a line for each fault and each layer as it comes, and a summary last."""

from collections import Counter, defaultdict
from statistics import geometric_mean, median

from .manifest import PASSED, SKIPPED, UNCHECKED, Contender, Group, Manifest

_CLOCKS = {"kernel_seconds": "kernels", "call_seconds": "whole calls"}


def print_fault(group: Group, contender: Contender) -> None:
    if contender.verdict != PASSED:
        headline = contender.detail.partition("\n")[0][:300]
        print(f"{contender.verdict}: {group.name}, {contender.name}. {headline}\n", end="")


def print_layer(group: Group) -> None:
    for clock, label in _CLOCKS.items():
        inferred, best, peer = _seconds(group, clock)
        if best and peer:
            cells = [
                f"{1e6 * each:9.1f}" if each else f"{'-':>9}" for each in (inferred, best, peer)
            ]
            print(f"{group.name:44}{''.join(cells)}{peer / best:7.2f}  {label}")
            return


def print_heading() -> None:
    print(f"\n{'µs':44}{'inferred':>9}{'best':>9}{'PyTorch':>9}{'ratio':>7}")


def print_summary(manifest: Manifest) -> None:
    print(f"\n{manifest.target} on {manifest.machine.get('device')}, in {manifest.seconds:.0f} s.")
    for clock, label in _CLOCKS.items():
        _print_ratios(manifest, clock, label)
    _print_scaling(manifest)
    faults = Counter(
        (each.verdict, each.blueprint.get("tile_kind"), each.blueprint.get("algorithm"))
        for group in manifest.groups
        for each in group.candidates
        if each.blueprint and each.verdict not in (PASSED, SKIPPED, UNCHECKED)
    )
    for (verdict, *kind), count in faults.most_common():
        print(f"{count} {verdict} with {', '.join(filter(None, kind))}")
    layers = [group for group in manifest.groups if group.suite and not _is_skipped(group)]
    timed = sum(all(_seconds(group, "call_seconds")[1:]) for group in layers)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in manifest.verdicts.most_common())
    print(f"Artifacts: {counts}. Layers: {timed} of {len(layers)} timed.")


def _print_ratios(manifest: Manifest, clock: str, label: str) -> None:
    """Over the layers whose inferred kernel was timed, so that both means are of the same ones."""
    suites = defaultdict(list)
    for group in manifest.groups:
        inferred, best, peer = _seconds(group, clock)
        if inferred and best and peer:
            suites[group.suite].append((peer / inferred, peer / best))
    for suite, ratios in suites.items():
        inferred, best = map(geometric_mean, zip(*ratios, strict=True))
        print(
            f"{suite}, {label}: {inferred:.2f} times PyTorch's speed as inferred, "
            f"{best:.2f} at best, over {len(ratios)} layers."
        )


def _print_scaling(manifest: Manifest) -> None:
    """Over the layers that were timed both on one thread and on more."""
    seconds = {
        (group.name.rpartition("/")[0], group.threads): own
        for group in manifest.groups
        if group.threads and (own := _seconds(group, "call_seconds")[0])
    }
    gains = defaultdict(list)
    for (layer, threads), own in seconds.items():
        if threads > 1 and (layer, 1) in seconds:
            gains[threads].append(seconds[layer, 1] / own)
    for threads, own_gains in sorted(gains.items()):
        gain = geometric_mean(own_gains)
        print(f"{threads} threads: {gain:.1f} times one's speed, {gain / threads:.0%} efficient.")


def _is_skipped(group: Group) -> bool:
    return all(each.verdict == SKIPPED for each in group.candidates)


def _seconds(group: Group, clock: str) -> list[float | None]:
    """Of the inferred kernel, of the fastest of ours, and of the peer's fastest."""

    def fastest(contenders: list[Contender]) -> float | None:
        rounds = (getattr(each, clock) for each in contenders if each.verdict == PASSED)
        return min(map(median, filter(None, rounds)), default=None)

    return [fastest(each) for each in (group.candidates[:1], group.candidates, group.peers)]
