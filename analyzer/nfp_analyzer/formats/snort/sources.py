"""Gathers rules, variables and settings from rule files, snort.conf, snort.lua and suricata.yaml.

Settings of every engine come out in the words of snort.conf.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nfp_analyzer.errors import InputError, Origin
from nfp_analyzer.formats.includes import Includes, expand, locate
from nfp_analyzer.formats.snort import lua
from nfp_analyzer.formats.snort.syntax import Setting, Signature, statements

MAX_RULES = 200_000

MISSING = "missing"
"""The keyword of a setting that stands for rules or settings which could not be read."""
TUNNELS = "tunnels"
"""That of one which lists UDP ports on which the engine looks for a packet inside."""
DROPS = "drops"
"""That of one which drops packets, and has no words in snort.conf."""

_VARIABLE = re.compile(r"\$(?:(\w+)|\((\w+)\))")
_MAX_PATH = 4096
_YAML = re.compile(r"\A\s*%YAML|^(?:vars|rule-files):[ \t]*(?:#.*)?$", re.MULTILINE)
_LUA = re.compile(
    r"(?:\s++|#![^\n]*+)*+(?:--|(?:local\s+)?[\w.]++\s*+=|(?:include|dofile)\s*+[('\"])"
)
_WATCHED = (
    *("ips", "normalizer", "reputation", "alerts", "network", "snort"),
    *("rate_filter", "binder", "file_policy", "file_id", "file_inspect", "rule_state"),
)
_DROPPING = ("smtp", "xlink2state"), ("stream", "drop_stale_packets")
_HARMLESS = ("alert", "log", "pass", "inspect", "allow")


class Sources:
    """`overrides` take the place of the variables that the files define."""

    def __init__(self, paths: Sequence[Path], overrides: Mapping[str, str]) -> None:
        self.signatures: list[Signature] = []
        self.settings: list[Setting] = []
        self.variables = dict(overrides)
        self.is_blank = True
        self._first_yaml: Origin | None = None
        self._decoder: dict[tuple[str, ...], tuple[Origin, str]] = {}
        self._overrides = overrides
        self._includes = Includes()
        self._folder = paths[0].parent
        self._given = {path.name.removesuffix(".gz") for path in paths}
        for path in paths:
            self._file(path, None)
        if self._first_yaml:
            self.settings += _suricatas_tunnels(self._decoder, self._first_yaml)

    def _file(self, path: Path, origin: Origin | None) -> None:
        if self._includes.is_done(path):
            return
        with self._includes.reading(path, origin) as text:
            self.is_blank &= not text.strip()
            suffix = Path(path.name.removesuffix(".gz")).suffix
            if suffix == ".lua" or _LUA.match(text):
                self._lua(text, path)
            elif suffix in (".yaml", ".yml") or _YAML.search(text, 0, 1 << 16):
                self._yaml(text, path)
            else:
                self._rules(text, str(path))

    def _rules(self, text: str, file: str, first_line: int = 1) -> None:
        for statement in statements(text, file, first_line):
            if isinstance(statement, Signature):
                if len(self.signatures) == MAX_RULES:
                    cause = f"more than the limit of {MAX_RULES:,} rules"
                    raise InputError(cause, statement.origin)
                self.signatures.append(statement)
            elif statement.keyword == "include":
                self._include(statement.origin, statement.value)
            elif statement.keyword.endswith("var"):
                name, _, value = " ".join(statement.value.split()).partition(" ")
                if not value:
                    cause = f"{statement.keyword} needs a name and a value"
                    raise InputError(cause, statement.origin)
                if self.variables.setdefault(name, value) != value and name not in self._overrides:
                    cause = f"{name} is defined twice; set it under `vars`"
                    raise InputError(cause, statement.origin)
            else:
                self.settings.append(statement)

    def _locate(self, origin: Origin, name: str) -> Path | None:
        for _ in range(lua.MAX_NESTING):
            name = _VARIABLE.sub(lambda used: self.variables.get(used[1] or used[2], used[0]), name)
            name = name[:_MAX_PATH]
        return locate(name.strip("\"'"), Path(origin.file).parent, self._folder)

    def _include(self, origin: Origin, name: str) -> None:
        if path := self._locate(origin, name):
            self._file(path, origin)
        elif not name.endswith(".config"):
            self._lack(origin, name)

    def _lack(self, origin: Origin, name: str) -> None:
        if name.rpartition("/")[2] not in self._given:
            self.settings.append(Setting(origin, MISSING, f"include {name}"))

    def _define(self, name: str, value: str) -> None:
        self.variables[name] = self._overrides.get(name, value)

    def _lua(self, text: str, path: Path) -> None:
        def load(origin: Origin, name: str | None) -> None:
            if name and (found := self._locate(origin, name)):
                with self._includes.reading(found, origin) as included:
                    script.scan(included, str(found))
            else:
                self.settings.append(Setting(origin, MISSING, f"include {name or 'by code'}"))

        script = lua.Script(load, self._overrides)
        script.scan(text, str(path))
        names, ips = script.names, script.names.get("ips")
        groups = ips.get("variables") if isinstance(ips, dict) else None
        if groups is None:
            groups = names.get("default_variables")
        for kind, group in groups.items() if isinstance(groups, dict) else ():
            for name, value in group.items() if isinstance(group, dict) else ():
                if isinstance(value, str) and value.strip():
                    self._define(name, value if kind == "paths" else _listed(value))
        for module, value in names.items():
            origin = script.origins.get(module, Origin(str(path)))
            self.settings += (Setting(origin, *each) for each in _module(module, value))
        if isinstance(ips, dict):
            if isinstance(include := ips.get("include"), str):
                self._include(script.origins["ips"], include)
            if isinstance(rules := ips.get("rules"), str):
                self._rules(rules, *script.places.get(rules, script.origins["ips"]))

    def _yaml(self, text: str, path: Path) -> None:
        from nfp_analyzer.formats.snort import suricata

        found = suricata.parse(text, str(path))
        self._first_yaml = self._first_yaml or Origin(str(path))
        self._decoder |= found.decoder
        self.settings += (Setting(origin, DROPS, text) for origin, text in found.dropping)
        for name, value in found.variables.items():
            self._define(name, value)
        for origin, name in found.includes:
            self._include(origin, name)
        if found.reordered:
            self.settings.append(Setting(found.reordered, "config", "order"))
        for origin, name in found.rule_files:
            files = expand(name, path.parent / found.rule_folder)
            if files is None:
                # Suricata would only warn, but the file may well be there on its own host.
                self._lack(origin, name)
            for each in files or ():
                self._file(each, origin)


def _suricatas_tunnels(
    decoder: Mapping[tuple[str, ...], tuple[Origin, str]], origin: Origin
) -> Iterator[Setting]:
    """Unless it is told otherwise, it looks for Teredo on every port."""
    for (tunnel, key), (place, ports) in {("teredo", "ports"): (origin, "any"), **decoder}.items():
        _, enabled = decoder.get((tunnel, "enabled"), (place, "yes"))
        if key == "ports" and enabled.lower() not in ("no", "false", "off", "0"):
            yield Setting(place, TUNNELS, _listed(ports) or "any")


def _listed(value: str) -> str:
    """Snort 3 lets blanks part a list that has no brackets."""
    text = re.sub(r"(?<=[\[!]),|,(?=\])", "", ",".join(value.replace(",", " ").split()))
    return f"[{text}]" if "," in text else text


def _leaves(value: lua.Value) -> Iterator[tuple[str, lua.Value]]:
    """Each key with a plain value, at any depth. Tables may be shared, or hold themselves."""
    pending, seen = [("", value)], set()
    while pending:
        key, each = pending.pop()
        if not isinstance(each, dict):
            yield key, each
        elif id(each) not in seen:
            seen.add(id(each))
            pending += each.items()


def _options(name: str, value: lua.Value) -> Iterator[tuple[str, str]]:
    """Of the modules that most configurations have, and that seldom matter here."""
    if name == "udp" and not isinstance(value, dict):
        yield TUNNELS, "any"
    for key, each in value.items() if isinstance(value, dict) else ():
        if not each:
            continue
        if name == "udp":
            listed = key.endswith("_ports") and isinstance(each, str)
            yield TUNNELS, _listed(str(each)) if listed else "any"
        elif (name, key) in _DROPPING and each not in ("alert", "disable"):
            yield DROPS, f"{name}.{key}"


def _module(name: str, value: lua.Value) -> Iterator[tuple[str, str]]:
    """What a Snort 3 module may do to packets with no rule to say so."""
    if value is None:
        return
    if name == "ips" and isinstance(value, dict):
        unread = [key for key in ("include", "rules") if value.get(key) is lua.UNSETTLED]
        unread += [key for key in ("states", "action_map", "action_override") if value.get(key)]
        yield from ((MISSING, f"ips.{key}") for key in unread)
        return
    yield from _options(name, value)
    if name not in _WATCHED:
        return
    leaves = [(key, each) for key, each in _leaves(value) if each]
    keys = {key for key, _ in leaves}
    if "" in keys or name == "ips":
        yield MISSING, name
    elif name == "normalizer":
        tcp = value.get("tcp") if isinstance(value, dict) else None
        if keys - {"ips"}:
            yield "preprocessor", "normalize_ip4"
        elif not isinstance(tcp, dict) or tcp.get("ips", True):
            yield "preprocessor", "normalize_tcp: ips"
    elif name == "reputation" and keys:
        yield "preprocessor", "reputation"
    elif name == "alerts" and "order" in keys:
        yield "config", "order"
    elif name == "network" and any(k == "checksum_drop" and v != "none" for k, v in leaves):
        yield "config", "checksum_drop"
    elif name == "snort" and keys & {"-R", "--rule", "--rule-path", "--lua", "--tweaks"}:
        yield MISSING, name
    else:
        for key, each in leaves:
            acts = key in ("new_action", "action", "verdict") and each not in _HARMLESS
            if acts or (name == "binder" and key in ("file", "ips_policy", "inspection_policy")):
                yield MISSING, f"{name}.{key}"
                return
