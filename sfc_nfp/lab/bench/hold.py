"""A synthetic bridged function: it passes each frame on, a fixed time after the frame arrived.

It sleeps meanwhile, as a function does that waits for a device or a remote service. The lab runs
it as `python -m sfc_nfp.lab.bench.hold SECONDS`.
"""

import os
import socket
import sys
from threading import Thread

from sfc_nfp.lab.bench import clock

_EVERY_PROTOCOL = 3
_FRAME_BYTES = 16_384


def main(seconds: float) -> None:
    ingress, egress = (_open(os.environ[side]) for side in ("LAB_INGRESS", "LAB_EGRESS"))
    with clock.exact_sleeps():
        Thread(target=_forward, args=(egress, ingress, seconds), daemon=True).start()
        _forward(ingress, egress, seconds)


def _open(device: str) -> socket.socket:
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    clock.stamp_arrivals(wire)
    wire.bind((device, _EVERY_PROTOCOL))
    return wire


def _forward(source: socket.socket, sink: socket.socket, seconds: float) -> None:
    while True:
        frame, arrived = clock.receive(source, _FRAME_BYTES)
        clock.sleep_until(arrived + seconds)
        sink.send(frame)


if __name__ == "__main__":
    main(float(sys.argv[1]))
