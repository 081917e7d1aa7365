"""HAProxy, on the function's own lines but for those that name a file or an account of its host."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nfp_analyzer.formats.haproxy import lines
from sfc_nfp.lab.namespace import Daemon
from sfc_nfp.lab.programs.program import CERTIFICATE, INSIDE, KEY, UNPRIVILEGED, Program

_BUNDLE = f"{INSIDE}/lab.pem"
_LEFT_OUT = re.compile(
    r"(daemon|master-worker|pidfile|chroot|user|group|uid|gid|ulimit-n|cpu-map|log|stats socket"
    r"|ca-base|crt-base|ssl-dh-param-file|errorfiles?|server-state-\w+|load-server-state-from-file"
    r"|expose-fd)( .*)?"
)
_FILE_OPTIONS = ("ca-file", "ca-verify-file", "crl-file", "tls-ticket-keys", "verify", "verifyhost")
_WITH_OPTIONS = ("bind", "server", "default-server", "server-template")


class HaProxy(Program):
    def _start(self) -> Daemon:
        keys = (self.folder / Path(each).name for each in (CERTIFICATE, KEY))
        (self.folder / Path(_BUNDLE).name).write_text("".join(each.read_text() for each in keys))
        (self.folder / "haproxy.cfg").write_text("\n".join(_configuration(self.files)) + "\n")
        # Only a master says when every listener is open.
        arguments = ("-W", "-db", "-f", f"{INSIDE}/haproxy.cfg")
        return self._spawn(self.namespace, UNPRIVILEGED, "haproxy", *arguments)

    def _is_ready(self) -> bool:
        return "Loading success" in self.daemon.output()


def _configuration(files: Sequence[Path]) -> Iterator[str]:
    yield from ("global", "ssl-server-verify none")
    for _, source, words in lines(files):
        if _LEFT_OUT.fullmatch(" ".join(words)):
            continue
        yield " ".join(_with_own_keys(words)) if words[0] in _WITH_OPTIONS else source


def _with_own_keys(words: Sequence[str]) -> Iterator[str]:
    rest = iter(words)
    for word in rest:
        if word in ("crt", "crt-list"):
            next(rest, None)
            yield from ("crt", _BUNDLE)
        elif word in _FILE_OPTIONS:
            next(rest, None)
        else:
            yield re.sub(r"""([\s"'\\#])""", r"\\\1", word)
