"""A vmfb opened with IREE's runtime."""

import functools
from typing import Any

import iree.runtime as rt

from convgen._errors import ArtifactError, ConvgenError
from convgen._header import Header


@functools.cache
def vm_instance() -> Any:
    return rt.VmInstance()


def open_module(vmfb: bytes, source: str) -> tuple[Any, Header]:
    """Return the VM module and the header of its kernel. None of its code runs yet."""
    try:
        module = rt.VmModule.copy_buffer(vm_instance(), vmfb)
        return module, Header.from_reflection(module.lookup_function("main").reflection)
    except (ConvgenError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ArtifactError(f"{source} holds no kernel that convgen can read: {error}") from error
