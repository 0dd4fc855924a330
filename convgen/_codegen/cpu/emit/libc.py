"""A shared library's calls of libc, which go through a table of addresses that the loader fills."""

from iree.compiler import ir

from convgen._codegen.cpu.emit.executable import call_address
from convgen._codegen.cpu.emit.interpreter import symbol_address
from convgen._codegen.cpu.emit.memory import Buffer, Word
from convgen._codegen.ir.build import integer_type
from convgen._codegen.ir.control import fold, when
from convgen._codegen.ir.value import (
    Index,
    Value,
    constant,
    index,
    maximum,
    minimum,
    select,
    unequal,
)
from convgen._program.job import MAX_THREADS
from convgen._program.table import WORD_BYTES

# The linker defines this symbol at the start of the block of weights.
WEIGHTS_SYMBOL = "convgen_weights"

ADDRESSES, SHARED = "convgen_addresses", "convgen_shared"
# The table of addresses has these, and then each status's message.
SYMBOLS = (
    *("aligned_alloc", "free", "bzero", "bcopy", "getrandom", "sched_getaffinity"),
    *("pthread_create", "pthread_join", "pthread_mutex_lock", "pthread_mutex_unlock"),
    *("sem_init", "sem_wait", "sem_post", "sem_destroy", "fopen", "fgets", "fclose", "strtol"),
    *(SHARED, WEIGHTS_SYMBOL),
)
# Where a container sees its CPU quota and the period of that: in cgroups v2, and in v1.
_QUOTA = "/sys/fs/cgroup/cpu.max"
_OLD_QUOTA, _OLD_PERIOD = (f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us" for name in ("quota", "period"))
_LINE_BYTES = 64


def address_of(symbol: str) -> Value:
    return (Word(symbol_address(ADDRESSES)) + SYMBOLS.index(symbol)).get()


def libc(name: str, *arguments: Index) -> Value:
    return call_address(address_of(name), *arguments)


def usable_cores() -> list[Value]:
    """Count the cores that the caller may run on, capped by its container's CPU quota."""
    mask = Word(Buffer.on_stack(words := MAX_THREADS // 64, ir.IndexType.get()).address)
    libc("bzero", mask.address, words * WORD_BYTES)
    libc("sched_getaffinity", 0, words * WORD_BYTES, mask.address)

    def add(core: Value, count: Value) -> list[Value]:
        return [count + ((mask + core // 64).get() >> core % 64 & 1)]

    cores = maximum(fold(0, MAX_THREADS, [index(0)], add)[0], 1)
    for quota, period in (
        _numbers_in(_QUOTA),
        [_numbers_in(p)[0] for p in (_OLD_QUOTA, _OLD_PERIOD)],
    ):
        allowed = (quota + period - 1) // maximum(period, 1)
        cores = select((quota > 0) & (period > 0), minimum(cores, allowed), cores)
    return [index(cores)]


def _numbers_in(path: str) -> list[Value]:
    """Read the first two numbers of a file. Each is 0 if it is missing, or follows a word."""
    line, rest = _text("", _LINE_BYTES), Word(Buffer.on_stack(1, ir.IndexType.get()).address)
    file = libc("fopen", _text(path), _text("re"))
    with when(unequal(file, 0)):
        libc("fgets", line, _LINE_BYTES, file)
        libc("fclose", file)
    first = libc("strtol", line, rest.address, 10)
    return [first, libc("strtol", rest.get(), 0, 10)]


def _text(text: str, size: int = 0) -> Value:
    """Put a C string on the stack, in at least `size` bytes, and return its address."""
    data = text.encode().ljust(max(size, len(text) + 1), b"\0")
    memory = Buffer.on_stack(len(data), integer_type(8))
    memory.store(constant(list(data), memory.element), 0)
    return memory.address
