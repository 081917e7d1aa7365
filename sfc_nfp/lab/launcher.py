"""A webhook for `scale`, which starts and stops instances as namespaces of a lab."""

import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from sfc_nfp.chain import Ports
from sfc_nfp.lab.lab import Lab

PORT = 9477
URL = f"http://127.0.0.1:{PORT}/"
"""In the switch's namespace, where the lab's supervisor runs."""


class Launcher:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.running: dict[str, ExitStack] = {}
        """By the name that the supervisor gave."""

    def obey(self, request: dict[str, Any]) -> None:
        name, ports = request["name"], request["ports"]
        if request["action"] == "stop":
            self.running.get(name, ExitStack()).close()
            self.running.pop(name, None)
        elif name not in self.running:
            with ExitStack() as stack:
                given = Ports.of(ports.values(), self._lab.chain.origin)
                self._lab.add_instance(stack, request["function"], given)
                self.running[name] = stack.pop_all()

    @contextmanager
    def serving(self) -> Iterator[Launcher]:
        """One request at a time. At the end, every instance that is left is stopped."""
        launcher = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                launcher.obey(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response_only(HTTPStatus.NO_CONTENT)
                self.end_headers()

        namespace = self._lab.vswitch.namespace
        with namespace.call(lambda: HTTPServer(("127.0.0.1", PORT), Handler)) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()
                while self.running:
                    self.running.popitem()[1].close()
