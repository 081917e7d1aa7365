"""The reading of a profile before it is stored, which no project may hold the API workers with."""

import fcntl
import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any

from oslo_config import cfg

from nfp_analyzer.errors import InputError
from sfc_nfp.neutron import description, profile, support
from sfc_nfp.neutron.server import errors
from sfc_nfp.neutron.server import options as server_options
from sfc_nfp.remote import bundle, confine, keys

_WAIT, _POLL = 2.0, 0.05
_UNBOUNDED = ("watches", "params")
"""Beside rule files, the settings whose reading has no small bound."""
_processes = BoundedSemaphore(4)
"""Bounds the memory that one API worker's checks take."""


def columns(project_id: str, given: Mapping[str, Any], tap: bool) -> dict[str, Any]:
    """For a profile's settings and files. It is slow: hold no transaction open."""
    options, files = cfg.CONF.sfc_nfp, given["files"]
    limits = server_options.limits()
    try:
        settings = profile.completed(given["kind"], keys.check_settings(given["settings"], files))
        stated = description.Profile(given["kind"], True, settings, "", files)
        for reason in support.against_kind(stated, options.in_switch_kinds):
            raise InputError(reason)
        if given["kind"] == "module" and not given["authoritative"]:
            raise InputError(
                "kind module gives bytes to the switch unread, so it must be authoritative"
            )
        if tap and stated.in_switch:
            raise InputError("a function inside the switch needs a group that is not tap_enabled")
        with ExitStack() as held:
            slight = not files and settings.keys().isdisjoint(_UNBOUNDED)
            if not slight:
                held.enter_context(_turn(project_id, options.profile_checks))
                held.enter_context(_processes)
            packed = bundle.pack(files, options.profile_max_size << 20)
            if slight:
                profile.read(stated, tap, limits)
            else:
                seconds, memory = options.profile_check_seconds, options.profile_check_memory
                confine.call(profile.read, stated, tap, limits, seconds=seconds, memory=memory)
    except InputError as error:
        raise errors.VnfProfileInvalid(reason=str(error)) from None
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    return {
        "settings": settings,
        "file_digests": digests,
        "bundle_digest": description.digest(digests),
        "bundle": packed,
    }


def turn_path(folder: Path, project_id: str, turn: int) -> Path:
    return folder / f"sfc-nfp-check-{description.digest(project_id)[:32]}-{turn}"


@contextmanager
def _turn(project_id: str, turns: int) -> Iterator[None]:
    """One of the project's few on this controller. Unlike POSIX locks, these bind threads too."""
    folder = Path(cfg.CONF.oslo_concurrency.lock_path or cfg.CONF.state_path)
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _WAIT
    while time.monotonic() < deadline:
        for turn in range(turns):
            with turn_path(folder, project_id, turn).open("a") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        time.sleep(_POLL)
    raise errors.SfcConflict(reason="Other profiles of the project are being read; try again")
