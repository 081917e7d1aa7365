"""The operator's list of the modules that the switch may load. dataplane/src/loader.c obeys it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from nfp_analyzer.errors import InputError

VARIABLE = "SFC_NFP_APPS"
"""In the environment of ovs-vswitchd, it names other folders, with `:` between them."""
NAME = r"[a-z0-9][a-z0-9-]{0,30}"
_LIST = "allowed"


def default_folder() -> Path:
    return Path(os.environ.get(VARIABLE, "").split(":")[0] or "/etc/sfc-nfp/apps")


def present(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.so") if re.fullmatch(NAME, path.stem))


def allowed(folder: Path) -> list[str]:
    try:
        lines = (folder / _LIST).read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {folder / _LIST}: {error.strerror}") from error
    return [found[1] for line in lines if (found := re.match(rf"({NAME})(\s|$)", line))]


def make(folder: Path) -> None:
    """Whatever the umask, since the switch refuses a folder that others can write to."""
    for place in reversed([folder, *folder.parents]):
        if not place.exists():
            place.mkdir()
            place.chmod(0o755)


def write(folder: Path, names: Iterable[str]) -> None:
    """Modules that are running stay, until their chain is next changed."""
    draft = folder / f"{_LIST}.new"
    try:
        make(folder)
        draft.write_text("".join(f"{name}\n" for name in sorted(set(names))))
        draft.chmod(0o644)
        draft.replace(folder / _LIST)
    except OSError as error:
        raise InputError(f"cannot write {folder / _LIST}: {error.strerror}") from error
