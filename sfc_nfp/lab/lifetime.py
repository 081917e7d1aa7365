"""Ties what the lab makes to the life of this process, however that ends."""

import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

_Handler = Callable[[int, FrameType | None], object] | signal.Handlers
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _unwind(number: int, _frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


@contextmanager
def _handling(numbers: tuple[signal.Signals, ...], handler: _Handler) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def lifetime() -> Iterator[ExitStack]:
    """An exit stack that SIGTERM unwinds too, and that a second Ctrl-C cannot cut short."""
    fatal = tuple(each for each in _ENDING if signal.getsignal(each) is signal.SIG_DFL)
    stack = ExitStack()
    with _handling(fatal, _unwind):
        try:
            yield stack
        finally:
            with _handling(_ENDING, lambda _number, _frame: None):
                stack.close()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder. A child removes it when our pipe closes, which kill -9 does too."""
    folder = Path(tempfile.mkdtemp(prefix="sfc-nfp-lab-"))
    # The second try outlasts daemons that die with us and may still be writing.
    script = 'read -r _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }'
    with subprocess.Popen(
        ["sh", "-c", script, folder], stdin=subprocess.PIPE, start_new_session=True
    ):
        yield folder
