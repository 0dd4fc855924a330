"""The host's side of a vmfb: it loads the executables and the weights, and has each `main`.

All private symbols start with "__", which the name of a function in a bundle may not.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from convgen._codegen.cpu.emit import cpuid, entry
from convgen._codegen.ir.functions import shipped
from convgen._codegen.toolchain.gpu import FORMATS
from convgen._link.hal import (
    BUFFER,
    NOT_INLINED,
    VIEW,
    HostIndex,
    HostWriter,
    Index,
    Range,
    element_type,
    quoted,
)
from convgen._link.host_steps import executable_name as executable_name
from convgen._link.host_steps import write_run
from convgen._problem import TensorSpec
from convgen._problem.dynamic import greatest
from convgen._problem.formula import Formula, size_at
from convgen._program.dispatch import MAP_BYTES, TENSOR_MAPS, distinct
from convgen._program.header import (
    ALIGNMENT,
    OPEN,
    REFLECTION_KEY,
    RUN,
    WEIGHTS_MARK,
    Header,
    stored_bytes,
    stored_shape,
)
from convgen._program.job import CallRecord, Table
from convgen._program.steps import Program
from convgen._program.table import WORD_BYTES
from convgen._target import Target
from convgen._target.cpu import instruction_set


@dataclass(frozen=True, eq=False)
class Linked:
    """A program with its executables by name, or one for each of some CPUs, the best first."""

    programs: tuple[Program, ...]
    executables: Mapping[str, bytes]

    @property
    def program(self) -> Program:
        return self.programs[0]

    @property
    def headers(self) -> list[Header]:
        return [program.header for program in self.programs]

    @property
    def loaded(self) -> list[str]:
        """List the executables that the host functions dispatch."""
        if self.program.header.target.kind == "cpu":
            return list(self.executables)
        calls: Any = self.program.calls
        names = (executable_name(d.kernel, d.function) for call in calls for d in distinct(call))
        return list(dict.fromkeys(names))


def write_host(functions: Mapping[str, Linked]) -> str:
    """Return a module with a function for each name. Equal programs share their executables.

    A module of just `main` also has the functions that convgen's own runtime calls.
    """
    w, is_alone = HostWriter(), list(functions) == ["main"]
    w.add(shipped("dialects/hal"))
    prefixes = {linked: f"__{n}_" for n, linked in enumerate(dict.fromkeys(functions.values()))}
    for linked, prefix in prefixes.items():
        _write_initializer(w, linked, prefix)
        for number, program in enumerate(linked.programs):
            own, table = f"{prefix}{number}_", number * len(Table)
            run = RUN if is_alone and program.header.target.kind != "cpu" else f"{own}run"
            write_run(w, program, prefix, run, table + Table.MAIN)
            _write_helpers(w, program.header, own)
            if program.header.packing_steps:
                _write_packing(w, program, prefix, own, table + Table.PACK)
            _write_call(w, program.header, own, run)
        if is_alone and linked.program.header.target.kind == "cpu":
            _write_open(w, prefix)
        _write_executables(w, linked, prefix)
    for name, linked in functions.items():
        _write_main(w, name, linked, prefixes[linked])
    return "\n".join(w.lines) + "\n"


def _write_executables(w: HostWriter, linked: Linked, prefix: str) -> None:
    kind = _executable_format(linked.program.header.target)
    for name in linked.loaded:
        code = linked.executables[name]
        data = f'data = dense<"0x{code.hex()}"> : vector<{len(code)}xi8>'
        with w.block(f"hal.executable private @{prefix}{name}_code"):
            w.add(f'hal.executable.binary public @binary <format = "{kind}", {data}>')


def _executable_format(target: Target) -> str:
    if target.kind != "cpu":
        return FORMATS[target.kind]
    architecture = instruction_set(target.features).architecture
    return f"embedded-elf-{'arm_64' if architecture == 'aarch64' else architecture}"


def _write_initializer(w: HostWriter, linked: Linked, prefix: str) -> None:
    header = linked.program.header
    kept = dict.fromkeys(linked.loaded, "!hal.executable")
    kept |= {"weights": BUFFER} if header.weights_bytes else {}
    kept |= {"opened": BUFFER, "chosen": "index"} if header.target.kind == "cpu" else {}
    for name, kind in kept.items():
        w.add(f"util.global private @{prefix}{name} : {kind}")
    if any(other.packing_steps for other in linked.headers):
        w.add(f"util.global private mutable @{prefix}packed : {BUFFER}")
        w.add(f"util.global private mutable @{prefix}is_packed = 0 : index")
    with w.block("util.initializer"):
        device, queue = w.load("__device", "!hal.device"), w.pure("arith.constant -1 : i64", "any")
        where = f"device({device} : !hal.device) affinity({queue})"
        for name in linked.loaded:
            create = f"hal.executable.create {where} target(@{prefix}{name}_code::@binary)"
            w.store(w.define(f"{create} : !hal.executable"), prefix + name, "!hal.executable")
        if header.weights_bytes:
            w.store(_weights(w, header.weights_bytes), f"{prefix}weights", BUFFER)
        if header.target.kind == "cpu":
            _open(w, linked.headers, prefix)
        w.add("util.return")


def _weights(w: HostWriter, nbytes: int) -> str:
    """Upload a block that starts with the mark. The driver fills the rest in, in the file."""
    mark = f'dense<"0x{WEIGHTS_MARK.hex()}"> : vector<{len(WEIGHTS_MARK)}xi8>'
    zeros = f"#util.byte_pattern<0> : tensor<{nbytes - len(WEIGHTS_MARK)}xi8>"
    block = w.define(
        f"util.buffer.constant <alignment = {ALIGNMENT}> : !util.buffer = "
        f"#util.composite<{nbytes}xi8, [{mark}, {zeros}]>"
    )
    return w.call("__upload", [(block, "!util.buffer"), (w.index(nbytes), "index")], BUFFER)


def _open(w: HostWriter, headers: Sequence[Header], prefix: str) -> None:
    """Dispatch the entry point's `open`, and choose the first program that this CPU can run."""
    opened = Range(w.allocate(ALIGNMENT), 0, ALIGNMENT)
    with w.commands() as commands:
        arguments = (1, 1, 1), [int(any(header.uses_amx for header in headers))], [opened]
        commands.dispatch(prefix + entry.EXECUTABLE, "open", *arguments)
    word = _word(w, opened.buffer, entry.OPENED_MISSING)
    missing = w.number(f"arith.index_cast {word} : i64 to index")

    def lacks(features: int) -> str:
        return w.test("ne", w.number(f"arith.andi {missing}, {w.index(features)} : index"), 0)

    chosen = w.index(last := len(headers) - 1)
    for number in reversed(range(last)):
        is_unfit = lacks(cpuid.needed_by(headers[number]))
        chosen = w.pure(f"arith.select {is_unfit}, {chosen}, {w.index(number)} : index")
    is_last = w.test("eq", HostIndex(w, chosen), last)
    for bit, feature in enumerate(cpuid.FEATURES):
        if cpuid.needed_by(headers[last]) >> bit & 1:
            is_fatal = w.pure(f"arith.andi {is_last}, {lacks(1 << bit)} : i1")
            w.refuse(is_fatal, f"this CPU lacks {feature}", "incompatible")
    w.store(opened.buffer, f"{prefix}opened", BUFFER)
    w.store(chosen, f"{prefix}chosen", "index")


def _word(w: HostWriter, buffer: str, word: int) -> str:
    return w.define(f"hal.buffer.load<{buffer} : {BUFFER}>[{w.index(word * WORD_BYTES)}] : i64")


def _write_open(w: HostWriter, prefix: str) -> None:
    results = "i64, i64, !hal.executable, i64"
    with w.block(f"util.func public @{OPEN}() -> ({results})"):
        opened = w.load(f"{prefix}opened", BUFFER)
        run, serve = (_word(w, opened, word) for word in (entry.OPENED_RUN, entry.OPENED_SERVE))
        executable = w.load(prefix + entry.EXECUTABLE, "!hal.executable")
        chosen = w.pure(f"arith.index_cast {w.load(f'{prefix}chosen', 'index')} : index to i64")
        w.add(f"util.return {run}, {serve}, {executable}, {chosen} : {results}")


def _write_packing(w: HostWriter, program: Program, prefix: str, own: str, table: int) -> None:
    """Write the function that packs a network's weights, unless that is done."""
    (packing,), whole = program.variants, program.header
    sizes = {name: getattr(whole, name) for name in ("weights_bytes", "packed_bytes", "call_bytes")}
    header = replace(packing.header, **sizes)
    write_run(w, replace(packing, header=header), prefix, f"{own}run_packing", table)
    with w.block(f"util.func private @{own}pack() {NOT_INLINED}"):
        is_packed = HostIndex(w, w.load(f"{prefix}is_packed", "index"))
        with w.block(f"scf.if {w.test('eq', is_packed, 0)}"):
            w.store(w.allocate(header.packed_bytes), f"{prefix}packed", BUFFER)
            threads = _threads(w, header)
            nbytes = header.call_bytes + header.arena((), threads, w.maximum).end
            memory = w.view(Range(w.allocate(nbytes), 0, nbytes), [nbytes], "i8")
            numbers = [(w.index(n), "index") for n in (0, len(header.steps), threads)]
            w.call(f"{own}run_packing", [*numbers, (memory, VIEW)], "index")
            w.store(w.index(1), f"{prefix}is_packed", "index")
        w.add("util.return")


def _parameters(header: Header) -> tuple[list[TensorSpec], list[tuple[str, str]], str]:
    """Return the tensors that `main` takes, all its arguments with their types, and its results."""
    specs = list(header.inputs)
    if maps := header.maps_of_main:
        specs.append(TensorSpec(TENSOR_MAPS, (len(maps) * MAP_BYTES,), "i8"))
    arguments = [(f"%input{number}", VIEW) for number in range(len(specs))] + [
        (f"%length{number}", "i32")
        for number, variable in enumerate(header.variables)
        if variable.input is None and isinstance(variable.value, Formula)
    ]
    return specs, arguments, ", ".join([VIEW] * len(header.outputs))


def _write_main(w: HostWriter, name: str, linked: Linked, prefix: str) -> None:
    """Write the function for plain IREE users, which calls the program that was chosen."""
    header, *alternatives = linked.headers
    _, arguments, results = _parameters(header)
    values, types = (
        (", ".join(side) for side in zip(*arguments, strict=True)) if arguments else ("", "")
    )
    reflection = (
        f"{{iree.reflection = {{{REFLECTION_KEY} = {quoted(header.to_json(*alternatives))}}}}}"
    )
    signature = f"@{quoted(name)}({', '.join(map(': '.join, arguments))}) -> ({results})"
    with w.block(f"util.func public {signature} attributes {reflection}"):
        for number in range(len(linked.programs)):
            if number < len(alternatives):
                is_chosen = w.test("eq", HostIndex(w, w.load(f"{prefix}chosen", "index")), number)
                w.add(f"cf.cond_br {is_chosen}, ^program{number}, ^after{number}")
                w.add(f"^program{number}:")
            outputs = ", ".join(f"%output{number}.{n}" for n in range(len(header.outputs)))
            w.add(
                f"{outputs} = util.call @{prefix}{number}_call({values}) : ({types}) -> ({results})"
            )
            w.add(f"util.return {outputs} : {results}")
            if number < len(alternatives):
                w.add(f"^after{number}:")


def _write_call(w: HostWriter, header: Header, own: str, run: str) -> None:
    """Write one program's whole call. The workspace is kept from one call to the next."""
    specs, arguments, results = _parameters(header)
    views = [name for name, _ in arguments[: len(specs)]]
    signature = f"@{own}call({', '.join(map(': '.join, arguments))}) -> ({results})"
    with w.block(f"util.func private {signature} {NOT_INLINED}"):
        values = _checked_variables(w, header, views)
        for view, spec in zip(views, specs, strict=True):
            layout = w.layout(*_form(spec, values, signed=False))
            w.add(f"hal.buffer_view.assert<{view} : {VIEW}> message({quoted(spec.name)}) {layout}")
        if header.packing_steps:
            w.call(f"{own}pack", [])
        w.add(f"util.return {', '.join(_run_all(w, header, own, run, values, views))} : {results}")


def _run_all(
    w: HostWriter, header: Header, prefix: str, run: str, values: list[Index], views: Sequence[str]
) -> list[str]:
    """Run the steps, and return the outputs. After a step that sets a size, the memory grows."""
    threads, outputs = _threads(w, header), dict[int, str]()
    inputs, others = views[: len(header.inputs)], views[len(header.inputs) :]
    cuts = [0, *(step + 1 for step in sorted(header.data_sizes)), len(header.steps)]
    for first, end in itertools.pairwise(cuts):
        if first:
            _check_requirements(w, header, values, first)
        numbers = [(w.index(n), "index") for n in (threads, *values)]
        nbytes = HostIndex(w, w.call(f"{prefix}workspace_bytes", numbers, "index"))
        keeper = "__grown_workspace" if first else "__workspace"
        workspace = Range(w.call(keeper, [(w.index(nbytes), "index")], BUFFER), 0, nbytes)
        for number, spec in enumerate(header.outputs):
            if header.known_from(*spec._sizes) == first:
                length = size_at(stored_bytes(spec), values)
                whole = Range(w.allocate(w.maximum(length, ALIGNMENT)), 0, length)
                outputs[number] = w.view(whole, *_form(spec, values, signed=True))
        # No step touches an output whose size is not known yet, so any buffer can stand in for it.
        memory = w.view(workspace, [nbytes], "i8")
        ports = [*inputs, *(outputs.get(n, memory) for n in range(len(header.outputs))), *others]
        numbers = [(w.index(n), "index") for n in (first, end)] + numbers
        status = w.call(run, numbers + [(view, VIEW) for view in (memory, *ports)], "index")
        if header.faults:
            w.call(f"{prefix}check", [(status, "index")])
        if (variable := header.data_sizes.get(end - 1)) is not None and first < end:
            word = _word(w, workspace.buffer, CallRecord.VARIABLES + variable)
            values[variable] = w.number(f"arith.index_cast {word} : i64 to index")
    return [view for _, view in sorted(outputs.items())]


def _write_helpers(w: HostWriter, header: Header, prefix: str) -> None:
    """Write the functions that size the workspace, and that fail with a status's message."""
    names = ["%threads", *(f"%size{n}" for n in range(len(header.variables)))]
    arguments = ", ".join(f"{name}: index" for name in names)
    with w.block(f"util.func private @{prefix}workspace_bytes({arguments}) -> index {NOT_INLINED}"):
        threads, *values = (HostIndex(w, name) for name in names)
        nbytes = header.call_bytes + header.arena(values, threads, w.maximum).end
        w.add(f"util.return {nbytes} : index")
    with w.block(f"util.func private @{prefix}check(%status: index) {NOT_INLINED}"):
        for number, fault in enumerate(header.faults, 1):
            w.refuse(w.test("eq", HostIndex(w, "%status"), number), fault)
        w.add("util.return")


def _form(spec: TensorSpec, values: Sequence[Index], signed: bool) -> tuple[list[Any], str]:
    """Return the shape and the element type of a port's buffer view."""
    shape = [size_at(size, values) for size in stored_shape(spec)]
    return shape, element_type("i8" if spec.flat else spec.dtype, signed)


def _threads(w: HostWriter, header: Header) -> Index:
    if header.target.kind != "cpu" or header.useful_threads == 1:
        return 1
    workers = HostIndex(w, w.call("__workers", [], "index"))
    return w.minimum(workers, header.useful_threads) if header.useful_threads else workers


def _checked_variables(w: HostWriter, header: Header, views: Sequence[str]) -> list[Index]:
    values: list[Index] = []
    for number, variable in enumerate(header.variables):
        if not isinstance(variable.value, Formula):
            values.append(variable.value)
            continue
        if variable.input is None:
            length = w.number(f"arith.index_castui %length{number} : i32 to index")
        else:
            view = f"{views[variable.input]} : {VIEW}"
            length = w.number(f"hal.buffer_view.dim<{view}>[{variable.axis}] : index")
        values.append(value := variable.value.at([length]))
        limit = f"{variable.name} is larger than max={greatest(variable.allowed)}"
        w.refuse(w.test("sgt", value, variable.most), limit)
    _check_requirements(w, header, values, 0)
    return values


def _check_requirements(w: HostWriter, header: Header, values: Sequence[Index], step: int) -> None:
    """Check the sizes that have become known before this step."""
    for size, reason in header.requirements:
        if header.known_from(size) == step:
            w.refuse(w.test("slt", size_at(size, values), 0), reason)
