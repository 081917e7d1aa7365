"""`run`: apply chains, then supervise them."""

import argparse
import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path

from nfp_analyzer.errors import InputError
from sfc_nfp import chainfile, settings
from sfc_nfp.cli import bridge, output
from sfc_nfp.cli.apply import report
from sfc_nfp.supervisor import metrics
from sfc_nfp.supervisor.events import LOG
from sfc_nfp.supervisor.supervisor import Supervisor


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A log that nobody reads any more is no reason to stop.
        with suppress(OSError):
            (output.warn if record.levelno > logging.INFO else output.progress)(self.format(record))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chains", type=Path, nargs="*", metavar="CHAIN", help="a chain file")
    bridge.add_odl(parser)
    parser.set_defaults(dry_run=False)
    bridge.add_options(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.chains) == (args.odl is not None):
        raise InputError("give either chain files or --odl (see `sfc-nfp run --help`)")
    LOG.addHandler(_Terminal())
    LOG.setLevel(logging.INFO)
    if args.odl is not None:
        from sfc_nfp.cli import through_odl

        return through_odl.run(args)
    options = settings.load(args)
    supervisor = Supervisor(bridge.switch(options), options)
    signal.signal(signal.SIGHUP, lambda *_: supervisor.reload())
    chains = chainfile.load_all(args.chains)
    with supervisor, metrics.serve(supervisor, options.metrics_port) as port:
        url = f"http://{metrics.LOOPBACK}:{port}/metrics"
        report(supervisor.add(chains), options.bridge, args, {"metrics": url})
        sys.stdout.flush()
        output.progress(f"Supervising {options.bridge}; metrics at {url}")
        with suppress(KeyboardInterrupt):
            supervisor.wait()
    return 0
