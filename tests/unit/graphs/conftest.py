"""Chain files with edges."""

import json

import pytest

from pipelets import STATEFUL, edge
from sfc_nfp import chainfile


@pytest.fixture
def write(tmp_path):
    (tmp_path / "fw.rules").write_text(STATEFUL)

    def write(name, functions, edges=None, **keys):
        """Each edge and function is on a line of its own, the edges from line 3."""
        listed = {"edges": [e if isinstance(e, dict) else edge(e) for e in edges]} if edges else {}
        kinds = functions if isinstance(functions, dict) else dict.fromkeys(functions)
        listed["functions"] = [{"name": k, **(v or {"kind": "ids"})} for k, v in kinds.items()]
        lines = [f"name: {name}"]
        for key, items in listed.items():
            lines += [f"{key}:", *(f"  - {json.dumps(each)}" for each in items)]
        lines += [f"{key}: {json.dumps(value)}" for key, value in keys.items()]
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture
def load(write):
    return lambda *given, **keys: chainfile.load(write("g", *given, **keys))


@pytest.fixture
def nat(tmp_path):
    def nat(rule, **keys):
        (tmp_path / "nat.rules").write_text(f"*nat\n-A {rule}\nCOMMIT\n")
        return {"kind": "iptables", "rules": "nat.rules", **keys}

    return nat
