"""`bench openstack` at its smallest. It takes the stack from the stock driver to ours."""

from sfc_nfp.lab.bench import openstack as bench
from sfc_nfp.lab.openstack.site import NFP, STOCK
from sfc_nfp.plugin import install


def test_the_benchmark_gives_every_figure(cloud):
    if cloud.driver != STOCK:
        cloud.use_driver(STOCK)
    for host in cloud.hosts.values():
        # Moving back to the stock driver removes the bridge, and the plug-in's port with it.
        bridge = host.switch.bridge
        host.switch.vsctl(
            *("--may-exist", "add-br", bridge, "--", "set", "Bridge", bridge),
            *("datapath_type=netdev", "fail_mode=secure"),
            *install.port_commands(bridge),
        )
    result = bench.measure(cloud, rounds=1, seed=1, progress=print, chains=2)
    figures = result.figures
    assert all(
        figures[f"{each}_gain"] > 0 for each in ("steer", "fifty_chains", "resync", "end_to_end")
    )
    assert (figures["bypassed"], figures["switch_restart_bypassed"]) == (0, 0)
    assert result.series[bench.RESYNC, NFP].median("sent") > 0
    # The stock driver's flows, put back under our agent, do take the packets through the IDS.
    assert all(result.series[bench.LATENCY, each].coverage.matched for each in (STOCK, NFP))
