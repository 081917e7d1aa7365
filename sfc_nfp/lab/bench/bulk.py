"""TCP at full speed, with signatures inside the very streams that are timed."""

import random
import selectors
import socket
import time
from contextlib import ExitStack

from sfc_nfp.lab.bench import signatures
from sfc_nfp.lab.bench.rig import TIMEOUT, Rig
from sfc_nfp.lab.bench.samples import Sample

_BLOCK_BYTES = 1 << 16
"""One signature in each: further apart than an IDS's chunks, which log only a few alerts each."""
_READ_BYTES = 1 << 20


def measure(rig: Rig, streams: int, seed: int, *, doubled: bool = True) -> Sample:
    """Send every TCP signature, dealt over `streams` connections."""
    filler = random.Random(seed).randbytes(_BLOCK_BYTES // 2)
    tokens = (signatures.token(sid).encode() for sid in signatures.TCP_SIDS)
    blocks = [filler + token * (1 + doubled) + filler for token in tokens]
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        unsent: dict[socket.socket, memoryview] = {}
        received: dict[socket.socket, list[bytes]] = {}
        for index in range(streams):
            client, server = stack.enter_context(rig.stream())
            unsent[client], received[server] = memoryview(b"".join(blocks[index::streams])), []
            for end, event in ((client, selectors.EVENT_WRITE), (server, selectors.EVENT_READ)):
                end.setblocking(False)
                selector.register(end, event, end)
        start = time.perf_counter()
        try:
            _transfer(selector, unsent, received)
        except OSError as error:
            raise rig.failure(f"a TCP stream broke ({error})") from error
        seconds = time.perf_counter() - start
    data = [b"".join(parts) for parts in received.values()]
    coverage = rig.coverage(sid for each in data for sid in signatures.found_in(each))
    return Sample({"mbit_s": 8 * sum(map(len, data)) / seconds / 1e6}, coverage)


def _transfer(
    selector: selectors.BaseSelector,
    unsent: dict[socket.socket, memoryview],
    received: dict[socket.socket, list[bytes]],
) -> None:
    while selector.get_map():
        ready = selector.select(TIMEOUT)
        if not ready:
            raise TimeoutError(f"nothing moved for {TIMEOUT} s")
        for key, _ in ready:
            end = key.data
            if end in unsent:
                unsent[end] = unsent[end][end.send(unsent[end]) :]
                if not unsent[end]:
                    end.shutdown(socket.SHUT_WR)
                    selector.unregister(end)
            elif data := end.recv(_READ_BYTES):
                received[end].append(data)
            else:
                selector.unregister(end)
