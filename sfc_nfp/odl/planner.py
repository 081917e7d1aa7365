"""The process that OpenDaylight keeps, and asks with one line of JSON at a time."""

import gc
import importlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from nfp_analyzer import formats
from nfp_analyzer.errors import InputError
from nfp_analyzer.plan import Host
from sfc_nfp.odl import answers, model
from sfc_nfp.remote import bundle, confine

_YOUNG_OBJECTS = 1_000_000


def answer(request: Mapping[str, Any]) -> model.Data:
    chain = request["chain"]
    questions: dict[str, Callable[[], model.Data]] = {
        "hello": dict,
        "check": lambda: answers.check(chain),
        "plan": lambda: answers.plan(chain, Host()),
        "trace": lambda: answers.trace(
            chain, request.get("packet", ""), request.get("idle", False)
        ),
    }
    try:
        work = questions[request["question"]]
        return confine.forked(work, seconds=answers.SECONDS, memory=answers.MEMORY_MIB)
    except InputError as error:
        return {"error": str(bundle.as_uploaded(error))}


def serve() -> None:
    # Each analysis ends with its process, and collecting would take a quarter of its time.
    gc.set_threshold(_YOUNG_OBJECTS)
    for kind in formats.KINDS:
        importlib.import_module(f"{formats.__name__}.{kind}")
    with open(os.dup(1), "w") as replies:
        # What a library or a tool prints must not pass for an answer.
        os.dup2(2, 1)
        for line in sys.stdin.buffer:
            print(json.dumps(answer(json.loads(line))), file=replies, flush=True)


if __name__ == "__main__":
    serve()
