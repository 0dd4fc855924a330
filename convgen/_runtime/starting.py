"""Opens a program's vmfb, and picks its runner and the way into its code."""

import iree.runtime as rt
import numpy as np

from convgen._program.header import Header
from convgen._runtime.container import FORMAT_VERSION, Contents
from convgen._runtime.cpu import CpuRunner, checked_threads
from convgen._runtime.device import CudaDevice
from convgen._runtime.formats.cpu import OldKernelEntry, OldNetworkEntry
from convgen._runtime.formats.gpu import OldKernelEngine, OldNetworkEngine
from convgen._runtime.formats.headers import upgraded_header
from convgen._runtime.gpu import GpuRunner
from convgen._runtime.gpu_checks import opened
from convgen._runtime.gpu_engines import ThroughDriver, ThroughIree
from convgen._runtime.module import ProgramFile, header_text_of, vm_instance
from convgen._runtime.native import Entry, NativeEntry
from convgen._support.errors import ArtifactError, ConvgenError


def open_program(contents: Contents, name: str | None) -> ProgramFile:
    """Open a file's program. `name` picks one of a bundle."""
    return open_vmfb(contents.vmfb(name), contents.version, contents.source)


def open_vmfb(vmfb: memoryview, version: int, source: str) -> ProgramFile:
    try:
        module = rt.VmModule.wrap_buffer(vm_instance(), vmfb)
        text = header_text_of(module)
        headers = (
            Header.all_from_json(text) if version == FORMAT_VERSION else [upgraded_header(text)]
        )
        return ProgramFile(headers[0], module, vmfb, version, tuple(headers[1:]))
    except (ConvgenError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ArtifactError(f"{source} holds no kernel that convgen can read: {error}") from error


def on_cpu(file: ProgramFile, device: str | None, threads: int | None) -> CpuRunner:
    entry: Entry
    if file.version == FORMAT_VERSION:
        if not file.alternatives:
            checked_threads(file.header, device, threads)
        entry = NativeEntry(file)  # which asks the CPU itself
        threads = checked_threads(header := entry.header, device, threads)
    else:
        threads = checked_threads(header := file.header, device, threads)
        entry = OldKernelEntry(file) if header.kernel else OldNetworkEntry(file)
    weights = np.frombuffer(file.vmfb[file.weights], np.uint8)
    runner = CpuRunner(header, entry, threads, weights)
    if header.packing_steps:
        runner.pack([], weights, header.packing_steps)
    return runner


def on_gpu(file: ProgramFile, device: str | None, threads: int | None) -> GpuRunner:
    header = file.header
    gpu = opened(header, device, threads)
    if isinstance(gpu, CudaDevice) and all(header.dispatches):
        return GpuRunner(header, gpu, ThroughDriver(gpu, file))
    if file.version == FORMAT_VERSION:
        return GpuRunner(header, gpu, ThroughIree(gpu, file))
    return GpuRunner(
        header, gpu, (OldKernelEngine if header.kernel else OldNetworkEngine)(gpu, file)
    )
