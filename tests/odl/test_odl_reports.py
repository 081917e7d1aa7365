"""What a supervisor sends after a report that got no answer."""

import threading
from types import SimpleNamespace

import pytest

from sfc_nfp.odl.reporter import Outcome, Reporter
from sfc_nfp.odl.restconf import Unreachable


def test_a_state_that_comes_back_is_sent_again_after_a_lost_answer():
    taken = []

    def call(_, report):
        taken.extend(each["state"] for each in report["chains"])
        if taken[-1] == "ACTIVE":
            raise Unreachable("the answer was lost")

    supervisor = SimpleNamespace(events=SimpleNamespace(listeners=[]), connected=False, verdicts=())
    reporter = Reporter("rack", None, supervisor, call, threading.Lock())
    reporter.publish("session", {"edge": Outcome("digest")})
    reporter.send()
    supervisor.connected = True
    with pytest.raises(Unreachable):
        reporter.send()
    supervisor.connected = False
    reporter.send()
    assert taken == ["PENDING", "ACTIVE", "PENDING"]
