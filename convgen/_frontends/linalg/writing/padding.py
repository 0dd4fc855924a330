"""Writes padding that repeats the input, and its gradient. `axes` has a letter for each axis."""

import re

from convgen._frontends.linalg.writing.function import Function, TensorValue, listed
from convgen._problem import Conv
from convgen._problem.formula import Size
from convgen._problem.window import Window


def padded_shape(conv: Conv, tensor: TensorValue, axes: str) -> tuple[Size, ...]:
    added = dict(zip(conv._tap_letters, map(sum, conv.padding), strict=True))
    return tuple(n + added.get(axis, 0) for axis, n in zip(axes, tensor.shape, strict=True))


def write_repeating(main: Function, conv: Conv, data: TensorValue, axes: str) -> TensorValue:
    like, windows = (
        TensorValue("%padded", padded_shape(conv, data, axes), data.element),
        _padded(conv),
    )
    with main.generate(like, axes) as (padded, at):
        at |= {axis: source_pixel(main, window, at[axis]) for axis, window in windows.items()}
        main.add(f"linalg.yield {_extract(main, data, at)} : {data.element}")
    return padded


def write_folding(
    main: Function, conv: Conv, padded: TensorValue, like: TensorValue, axes: str
) -> TensorValue:
    """Add to each pixel's gradient the gradients of its copies in the padding, axis by axis."""
    element = padded.element
    add = "arith.addi" if element == "i32" else "arith.addf"
    for axis, window in _padded(conv).items():
        sizes = zip(axes, like.shape, padded.shape, strict=True)
        shape = tuple(new if letter == axis else old for letter, new, old in sizes)
        first, end, one = (main.constant(n, "index") for n in (0, window.before + window.after, 1))
        with main.generate(TensorValue(f"%folded.{axis}", shape, element), axes) as (folded, at):
            original = _apply(main, "apply", f"p + {window.before}", at[axis])
            start = _extract(main, padded, at | {axis: original})
            copy, total = main.fresh("%copy"), main.fresh("%total")
            header = f"scf.for {copy} = {first} to {end} step {one} iter_args({total} = {start})"
            with main.block(f"{header} -> {element}", "%sum") as whole:
                # Copies are numbered through the padding before the input, and then through that
                # after it.
                is_after = f"(p + {window.after + 1}) floordiv {window.before + window.after + 1}"
                place = _apply(main, "apply", f"p + {is_after} * n", copy, window)
                more = _extract(main, padded, at | {axis: place})
                more = main.define("%more", f"{add} {total}, {more} : {element}")
                same = f"arith.cmpi eq, {source_pixel(main, window, place)}, {at[axis]} : index"
                kept = f"arith.select {main.define('%is_copy', same)}, {more}, {total} : {element}"
                main.add(f"scf.yield {main.define('%kept', kept)} : {element}")
            main.add(f"linalg.yield {whole} : {element}")
        padded = folded
    return padded


def _padded(conv: Conv) -> dict[str, Window]:
    return {axis: w for axis, w in zip(conv._tap_letters, conv._windows, strict=True) if w.repeats}


def _extract(main: Function, tensor: TensorValue, at: dict[str, str]) -> str:
    extract = f"tensor.extract {tensor.name}[{listed(at.values())}] : {tensor.type}"
    return main.define("%element", extract)


def source_pixel(main: Function, window: Window, place: str) -> str:
    """Return the index of the input pixel that is at `place` in the padded input."""
    shifted = f"p - {window.before}"
    if window.mode == "circular":
        return _apply(main, "apply", f"({shifted} + n) mod n", place, window)
    if window.mode == "reflect":
        mirrored = _apply(main, "max", f"{shifted}, {window.before} - p", place)
        return _apply(main, "min", "p, 2 * n - 2 - p", mirrored, window)
    return _apply(main, "min", "p, n - 1", _apply(main, "max", f"{shifted}, 0", place), window)


def _apply(main: Function, op: str, results: str, place: str, window: Window | None = None) -> str:
    """Apply an affine op to `place`, which `results` calls p. With a window, n is its size."""
    size = window.live_size if window else 0
    if isinstance(size, int):
        fixed = re.sub(r"\bn\b", str(size), results)
        return main.define("%at", f"affine.{op} affine_map<(p) -> ({fixed})>({place})")
    applied = f"affine.{op} affine_map<(p)[n] -> ({results})>({place})[{main.sizes([size])}]"
    return main.define("%at", applied)
