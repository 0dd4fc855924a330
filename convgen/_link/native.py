"""Links a CPU program's object files, its tables and the entry point into one ELF library."""

from collections.abc import Mapping, Sequence

from convgen._codegen.cpu.emit.entry import EXECUTABLE
from convgen._codegen.cpu.emit.interpreter import TABLES_SYMBOL
from convgen._codegen.cpu.emit.libc import WEIGHTS_SYMBOL
from convgen._codegen.toolchain.tools import LINKER, Workbench
from convgen._program.c_interface import FUNCTIONS
from convgen._program.header import ALIGNMENT

# The one symbol that IREE's loader looks up. It leads to the entry point's exports.
_QUERY = "iree_hal_executable_library_query"
# Each object defines a function to query its own exports, and those of the steps have one name.
_SHARED = (
    *("-flavor", "gnu", "--threads=1", "-nostdlib", "-shared", "--allow-multiple-definition"),
    *("--build-id=none", "-z", "now", "-z", "relro", "--strip-all"),
)
# Unused functions are dropped and equal ones are shared, but the whole table of code stays.
_SMALL = (
    *("--gc-sections", "-z", "nostart-stop-gc", "--icf=all"),
    *("--ignore-data-address-equality", "--ignore-function-address-equality"),
)
_WEIGHTS_SCRIPT = (
    f"SECTIONS {{ .weights : ALIGN({ALIGNMENT}) {{ weights(.data) }} }} INSERT AFTER .bss"
)


def link_for_iree(entry: bytes, objects: Sequence[bytes], tables: bytes) -> bytes:
    """Return the library. Its table of code lists the steps of `objects` in their order."""
    flags = "-static", "--no-undefined", "--hash-style=sysv"
    query = f"--defsym={_QUERY}={EXECUTABLE}_library_query"
    with Workbench() as bench:
        return _link(bench, [entry, *objects], {"tables": tables}, [_QUERY], [*flags, query])


def link_for_c(
    entry: bytes, objects: Sequence[bytes], tables: bytes, weights: bytes, name: str, file: str
) -> bytes:
    """Return the shared library `file`, whose functions start with `name`."""
    with Workbench() as bench:
        # An empty library of libc's name makes this one ask for libc, on any architecture.
        _link(bench, [entry], {"tables": b""}, [], ["-soname", "libc.so.6", _weights_at("0")])
        (bench.folder / "library").rename(bench.folder / "libc.so")
        (bench.folder / "script").write_text(_WEIGHTS_SCRIPT)
        flags = "-soname", file, "-z", "noexecstack", "--script=script", "libc.so"
        data, exported = {"tables": tables, "weights": weights}, [f"{name}_{f}" for f in FUNCTIONS]
        start = _weights_at("_binary_weights_start")
        return _link(bench, [entry, *objects], data, exported, [*flags, start])


def _weights_at(symbol: str) -> str:
    return f"--defsym={WEIGHTS_SYMBOL}={symbol}"


def _link(
    bench: Workbench,
    objects: Sequence[bytes],
    data: Mapping[str, bytes],
    exported: Sequence[str],
    flags: Sequence[str],
) -> bytes:
    files = {f"{number}.o": contents for number, contents in enumerate(objects)}
    symbols = "".join(f"global: {symbol}; " for symbol in exported[:1])
    symbols += "".join(f"{symbol}; " for symbol in exported[1:])
    lists = {"exported": f"{{ {symbols}local: *; }};", "objects": "\n".join(files)}
    for name, contents in (files | dict(data) | {k: v.encode() for k, v in lists.items()}).items():
        (bench.folder / name).write_bytes(contents)
    bench.run(
        LINKER,
        *(*_SHARED, *_SMALL, *flags, "-o", "library", "--version-script=exported"),
        f"--defsym={TABLES_SYMBOL}=_binary_tables_start",
        *("@objects", "--format=binary", *data),
    )
    return (bench.folder / "library").read_bytes()
