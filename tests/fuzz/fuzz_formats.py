"""An atheris target for one reader: `fuzz_formats.py KIND FILE [libFuzzer's options and folders]`.

Each input is saved as FILE, whose name may tell the reader the dialect.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nfp_analyzer"]):
    from nfp_analyzer import formats
    from nfp_analyzer.errors import InputError
    from nfp_analyzer.formats import classbench, haproxy, nginx, openflow, openvpn  # noqa: F401
    from nfp_analyzer.formats.snort import suricata  # noqa: F401
    from nfp_analyzer.function import Mode, Sides


def main(kind: str, file: str, *options: str) -> None:
    path = Path(file)

    def read(data: bytes) -> None:
        path.write_bytes(data)
        with suppress(InputError):
            formats.detect(path)
        with suppress(InputError):
            formats.read(kind, [path], sides=Sides(), mode=Mode.ROUTED, variables={})

    atheris.Setup([sys.argv[0], *options], read)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
