"""nginx, on the function's own directives but for those that name a file of its host."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nfp_analyzer.formats.nginx import is_stream
from nfp_analyzer.formats.nginx.syntax import DATA_BLOCKS, Directive, parse
from sfc_nfp.lab.namespace import Daemon
from sfc_nfp.lab.programs.program import CERTIFICATE, INSIDE, KEY, UNPRIVILEGED, Program

_STREAM_MODULE = Path("/usr/lib/nginx/modules/ngx_stream_module.so")
_SECTIONS = ("http", "stream", "mail")
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
_LEFT_OUT = re.compile(
    r"daemon|master_process|pid|user|lock_file|working_directory|worker_\w+|load_module|events|env"
    r"|thread_pool|pcre_jit|include|\w+_log|\w+_temp_path|auth_basic\w*|ssl_stapling\w*"
    r"|\w*ssl_(?:certificate|certificate_key|dhparam|crl|session_ticket_key|password_file)"
    r"|\w*ssl_(?:trusted_certificate|client_certificate|verify|verify_client)"
)
_KEYS = [f"ssl_certificate {CERTIFICATE};", f"ssl_certificate_key {KEY};"]


class Nginx(Program):
    def _start(self) -> Daemon:
        (self.folder / "nginx.conf").write_text("\n".join(_configuration(parse(self.files))))
        arguments = ("-e", "stderr", "-p", INSIDE, "-c", f"{INSIDE}/nginx.conf")
        return self._spawn(self.namespace, UNPRIVILEGED, "nginx", *arguments)

    def _is_ready(self) -> bool:
        # It writes this file once it has opened every listener.
        return (self.folder / "nginx.pid").exists()


def _configuration(directives: Iterable[Directive]) -> Iterator[str]:
    """A file that holds only `server` and `upstream` blocks gets the section that they need."""
    kept = [each for each in directives if not _LEFT_OUT.fullmatch(each.name)]
    sections: dict[str, list[Directive]] = {}
    streams = any(each.name == "server" and is_stream(each) for each in kept)
    is_whole = any(each.name in _SECTIONS for each in kept)
    for each in kept:
        if each.name in _SECTIONS:
            sections.setdefault(each.name, []).extend(each.block or ())
        elif each.block is not None or not is_whole:
            sections.setdefault("stream" if streams else "http", []).append(each)
    if "stream" in sections and _STREAM_MODULE.exists():
        yield f"load_module {_STREAM_MODULE};"
    yield from ("daemon off;", "pid nginx.pid;", "error_log stderr;", "events {}")
    for name, inner in sections.items():
        yield from (f"{name} {{", *_KEYS)
        if name == "http":
            yield "access_log off;"
            yield from (f"{each}_temp_path {each};" for each in _TEMPORARY)
        yield from (*_lines(inner, is_data=False), "}")


def _lines(directives: Iterable[Directive], *, is_data: bool) -> Iterator[str]:
    for each in directives:
        if each.name == "include" or (not is_data and _LEFT_OUT.fullmatch(each.name)):
            continue
        words = list(each.words)
        if each.name.endswith("_cache_path") and not is_data:
            words[1:2] = [f"cache-{each.origin.line}"]
        text = " ".join(map(_quoted, words))
        if each.block is None:
            yield f"{text};"
            continue
        yield f"{text} {{"
        if each.name == "server" and all(inner.name != "listen" for inner in each.block):
            yield "listen 80;"
        yield from (*_lines(each.block, is_data=each.name in DATA_BLOCKS), "}")


def _quoted(word: str) -> str:
    return '"' + re.sub(r'(?s)(\\.)|"', lambda found: found[1] or '\\"', word) + '"'
