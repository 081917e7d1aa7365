"""A lab in which times can be measured: the switch polls on a core of its own."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sfc_nfp.chain import Chain
from sfc_nfp.lab.lab import Lab
from sfc_nfp.lab.lifetime import lifetime
from sfc_nfp.lab.vswitch import SwitchOptions


@contextmanager
def timing_lab(chain: Chain, progress: Callable[[str], None]) -> Iterator[Lab]:
    with lifetime() as stack:
        lab = stack.enter_context(Lab(chain, SwitchOptions(busy=True), progress=progress))
        for note in lab.notes:
            progress(f"note: {note}")
        stack.enter_context(on_cores(lab.vswitch.other_cores))
        cores = ",".join(map(str, lab.vswitch.other_cores))
        for instance in lab.all_instances:
            if instance.command and instance.command.process.poll() is None:
                instance.namespace.run("taskset", "-apc", cores, str(instance.command.process.pid))
        yield lab


@contextmanager
def on_cores(cores: tuple[int, ...]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def first_in_line(rank: int = 2) -> Iterator[None]:
    """Lets a thread that mostly sleeps keep its times on a shared core. A higher rank wins."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(rank))
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, priority)
