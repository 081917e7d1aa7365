"""`run`: apply chains, then supervise them."""

import argparse
import logging
import signal
from contextlib import suppress
from pathlib import Path

from sfc_nfp import chainfile, settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.supervisor import metrics
from sfc_nfp.supervisor.events import LOG
from sfc_nfp.supervisor.supervisor import Supervisor


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A log that nobody reads any more is no reason to stop.
        with suppress(OSError):
            (output.warn if record.levelno > logging.INFO else output.progress)(self.format(record))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chains", type=Path, nargs="+", metavar="CHAIN", help="a chain file")
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    options = settings.load(args)
    supervisor = Supervisor(bridge.switch(options), options)
    signal.signal(signal.SIGHUP, lambda *_: supervisor.reload())
    chains = [chainfile.load(path) for path in args.chains]
    LOG.addHandler(_Terminal())
    LOG.setLevel(logging.INFO)
    with supervisor, metrics.serve(supervisor, options.metrics_port) as port:
        for change in supervisor.add(chains):
            for sentence in change.plan.gives_up:
                output.progress(sentence)
        names = [chain.policy.name for chain in chains]
        url = f"http://{metrics.LOOPBACK}:{port}/metrics"
        if args.format == "json":
            output.print_json({"bridge": options.bridge, "chains": names, "metrics": url})
        else:
            output.print_line(
                f"Supervising {', '.join(names)} on {options.bridge}; metrics at {url}"
            )
        print(end="", flush=True)
        with suppress(KeyboardInterrupt):
            supervisor.wait()
    return 0
