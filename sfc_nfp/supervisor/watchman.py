"""The supervisor's end of the monitor's process."""

import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe

from sfc_nfp.settings import Settings
from sfc_nfp.supervisor.monitor import Link, Notice, Verdicts, Watch
from sfc_nfp.switch.client import Switch

_PROGRAM = "import sys; from sfc_nfp.supervisor.monitor import serve; serve(int(sys.argv[1]))"


class Watchman:
    """`hear` gets each of the monitor's messages, on a thread of its own."""

    def __init__(
        self, switch: Switch, settings: Settings, hear: Callable[[Link | Notice | Verdicts], None]
    ) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._sent: Mapping[str, Watch] = {}
        self._connection.send((switch, settings.probe_interval, settings.probe_misses))
        self._thread = threading.Thread(target=self._listen, args=(hear,), daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def watch(self, chains: Mapping[str, Watch]) -> None:
        if chains != self._sent:
            names = chains.keys() | self._sent.keys()
            changed = {n: chains.get(n) for n in names if chains.get(n) != self._sent.get(n)}
            with suppress(OSError):
                self._connection.send(changed)
            self._sent = chains

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._thread.join()
        self._connection.close()

    def _listen(self, hear: Callable[[Link | Notice | Verdicts], None]) -> None:
        with suppress(EOFError, OSError):
            while True:
                hear(self._connection.recv())
