"""A chain's history on the disk: its bounds, and what a crash or a full disk leaves of it."""

import gzip
import random
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from nfp_analyzer.source import Files, Lookup
from sfc_nfp.switch.entry import Entry, HistoryError, Version
from sfc_nfp.switch.journal import KEPT, TRIM_EVERY, Journal

CHAIN, RULES = Path("/site/chain.yaml"), Path("/site/fw.rules")


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "state/history/uuid/edge", sync=False)


def files(rules):
    return Files({CHAIN: b"name: edge", RULES: rules}, {Lookup("glob", "/site", "*"): ("a", "b")})


def add(journal, cause, rules=None):
    with journal.writing():
        last = journal.latest()
        serial, version = (last.serial + 1, last.version) if last else (1, None)
        if rules is not None:
            version = Version(serial, None, journal.save(CHAIN, files(rules)), "", "")
        entry = Entry(serial, "now", "me", cause, version=version, new=rules is not None)
        journal.append(entry)
    return entry


def saved(journal, entry):
    return journal.files(journal.manifest(entry.version.manifest))


@contextmanager
def files_of_at_most(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_what_is_saved_comes_back_and_is_private(journal, tmp_path):
    entry = add(journal, "apply", b"\xff rules")
    assert journal.entries() == [entry]
    assert saved(journal, entry) == files(b"\xff rules")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o700, 0o600}


def test_frequent_entries_push_out_only_their_own_kind(journal):
    first, failover = add(journal, "apply", b"mine"), add(journal, "failover")
    for index in range(300):
        add(journal, "refresh")
        add(journal, "reload", b"%d" % index)
    entries = journal.entries()
    assert entries[:2] == [first, failover]
    assert len(entries) == 2 + KEPT["refresh"] + KEPT["reload"]
    assert saved(journal, first) == files(b"mine")
    assert len((journal.folder / "log").read_bytes().splitlines()) < len(entries) + TRIM_EVERY


def test_old_versions_go_with_the_files_that_only_they_need(journal):
    made = [add(journal, "apply", b"%d" % index) for index in range(8 * TRIM_EVERY)]
    assert journal.entries() == made[-KEPT["version"] :]
    for entry in journal.entries():
        assert saved(journal, entry) == files(b"%d" % (entry.serial - 1))
    assert len(list(journal.folder.glob("*.gz"))) == 2 * KEPT["version"] + 1


def test_a_line_torn_anywhere_costs_only_itself(journal):
    first = add(journal, "apply", b"1")
    log = journal.folder / "log"
    whole, line = log.read_bytes(), add(journal, "apply", b"2").encode()
    for length in range(len(line)):
        log.write_bytes(whole + line[:length])
        assert journal.latest() == first
        after = add(journal, "failover")
        assert journal.entries() == [first, after]


def test_a_full_disk_costs_one_entry_and_leaves_no_stray_file(journal):
    first = add(journal, "apply", b"1")
    before = sorted(journal.folder.iterdir())
    in_the_log = (journal.folder / "log").stat().st_size + 40
    for rules in (random.Random(1).randbytes(50_000), b"small"):
        with pytest.raises(OSError, match="too large"), files_of_at_most(in_the_log):
            add(journal, "apply", rules)
        assert (journal.entries(), sorted(journal.folder.iterdir())) == ([first], before)
    second = add(journal, "apply", b"2")
    assert journal.entries() == [first, second]


@pytest.mark.parametrize(
    "damage", [b"", b"junk", gzip.compress(b"other"), gzip.compress(b"1")[:-3]]
)
def test_a_damaged_file_is_refused_and_mended_by_the_next_save(journal, damage):
    entry = add(journal, "apply", b"1")
    digest = journal.manifest(entry.version.manifest).digests[RULES]
    (journal.folder / f"{digest}.gz").write_bytes(damage)
    with pytest.raises(HistoryError, match="missing or damaged"):
        saved(journal, entry)
    add(journal, "apply", b"1")
    assert saved(journal, entry) == files(b"1")


def test_writers_take_turns(journal):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: add(journal, "apply", b"%d" % index), range(100)))
    entries = journal.entries()
    assert [each.serial for each in entries] == list(range(101 - KEPT["version"], 101))
    assert len({saved(journal, each).contents[RULES] for each in entries}) == len(entries)


def test_a_newer_format_is_left_alone(journal):
    add(journal, "apply", b"1")
    (journal.folder / "log").write_bytes(b'{"format": 2}\n')
    with pytest.raises(HistoryError, match="newer sfc-nfp"):
        add(journal, "apply", b"2")
    assert (journal.folder / "log").read_bytes() == b'{"format": 2}\n'
