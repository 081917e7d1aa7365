"""The guest's side of vhost-user ports: DPDK's virtio-user driver, as QEMU and a guest's would be.

testpmd passes frames between each virtio device and a veth, so that the same functions can run
behind it. It polls without sleeping.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sfc_nfp.lab.namespace import Daemon, Namespace, require

_MEGABYTES = 512
_BUFFERS_A_PORT = 2048


def socket_of(folder: Path, veth: str) -> Path:
    return folder / f"{veth}.vhost"


def start(
    namespace: Namespace,
    folder: Path,
    veths: Mapping[str, str],
    *,
    memory: Sequence[str],
    core: int,
) -> Daemon:
    """`veths` gives the DPDK device that stands for each. The switch connects when it sees it."""
    devices = (
        f"--vdev={device}"
        for veth, wire in veths.items()
        for device in (
            f"net_virtio_user_{veth},path={socket_of(folder, veth)},server=1,queue_size=1024",
            wire,
        )
    )
    name = f"guest-{next(iter(veths))}"
    daemon = namespace.spawn(
        *("stdbuf", "-oL", require("dpdk-testpmd"), *memory, "-m", str(_MEGABYTES)),
        *("--single-file-segments",) * ("--no-huge" not in memory),
        *("--no-pci", "--no-telemetry", f"--lcores=0@{core},1@{core}", *devices),
        *("--", f"--total-num-mbufs={2 * _BUFFERS_A_PORT * len(veths)}", "--no-mlockall"),
        *("--rxd=1024", "--txd=1024", "--disable-link-check", "--stats-period=3600"),
        log=folder / f"{name}.log",
        env={"RUNTIME_DIRECTORY": str(folder / name)},
        name="the guest",
    )
    daemon.wait_until(lambda: "packet forwarding - ports=" in daemon.output())
    return daemon
