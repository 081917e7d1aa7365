"""A synthetic bridged function: one worker that serves a real receive ring, a frame at a time.

The ring is the kernel's, which drops a frame that finds it full. A frame keeps its place while it
is served. The worker sleeps through each service time, so that it can share a core with the sender,
and passes replies on at once. The lab runs it as `python -m sfc_nfp.lab.bench.worker SECONDS
VARIABILITY FRAMES SEED`.
"""

import mmap
import os
import random
import select
import socket
import struct
import sys
import time
from itertools import cycle
from threading import Thread

from sfc_nfp.lab.bench import clock, timing

_EVERY_PROTOCOL = 3
_SOL_PACKET, _RX_RING, _VERSION, _TPACKET_V2 = 263, 5, 10, 1
_HEADER = struct.Struct("IIIH")
"""The start of tpacket2_hdr: status, length, captured length, and where the frame begins."""
_STATUS = struct.Struct("I")
_FILLED, _FREE = 1, 0


def main(seconds: float, variability: float, frames: int, seed: int) -> None:
    ingress, egress = (socket.socket(socket.AF_PACKET, socket.SOCK_RAW) for _ in range(2))
    ingress.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
    shape = struct.pack("4I", mmap.PAGESIZE, frames, mmap.PAGESIZE, frames)
    ingress.setsockopt(_SOL_PACKET, _RX_RING, shape)
    ring = mmap.mmap(ingress.fileno(), frames * mmap.PAGESIZE)
    ingress.bind((os.environ["LAB_INGRESS"], _EVERY_PROTOCOL))
    egress.bind((os.environ["LAB_EGRESS"], _EVERY_PROTOCOL))
    Thread(target=_pass_on, args=(egress, ingress), daemon=True).start()

    draw = random.Random(seed)
    with clock.exact_sleeps(), timing.first_in_line(rank=1):
        for place in cycle(range(0, len(ring), mmap.PAGESIZE)):
            while not _STATUS.unpack_from(ring, place)[0] & _FILLED:
                select.select([ingress], [], [])
            stretch = draw.gammavariate(1 / variability, variability) if variability else 1
            time.sleep(seconds * stretch)
            _, _, length, start = _HEADER.unpack_from(ring, place)
            egress.send(ring[place + start : place + start + length])
            _STATUS.pack_into(ring, place, _FREE)


def _pass_on(source: socket.socket, sink: socket.socket) -> None:
    while True:
        sink.send(source.recv(mmap.PAGESIZE))


if __name__ == "__main__":
    main(float(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
