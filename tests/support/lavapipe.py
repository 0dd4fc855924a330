"""Keeps an open Vulkan device from starving the rest of the run.

IREE has a thread for each queue that waits for either of two semaphores, and lavapipe does that by
polling. They poll for as long as the process lives.
"""

import os
import time

import psutil

from convgen._runtime.device import VulkanDevice

_WATCHED_SECONDS = 0.2


def _cpu_seconds():
    return {each.id: each.user_time + each.system_time for each in psutil.Process().threads()}


def demote_pollers(patch):
    """From now on, a device's threads that are busy with no work to do get only idle cores."""
    construct = VulkanDevice.__init__

    def opened(*arguments):
        older = _cpu_seconds()
        construct(*arguments)
        before = _cpu_seconds()
        time.sleep(_WATCHED_SECONDS)
        for thread, seconds in _cpu_seconds().items():
            if thread not in older and seconds > before.get(thread, 0):
                os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))

    patch.setattr(VulkanDevice, "__init__", opened)
