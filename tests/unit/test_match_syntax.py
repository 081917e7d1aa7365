import gzip
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nfp_analyzer import source
from nfp_analyzer.errors import InputError
from nfp_analyzer.fields import Direction, Field, State
from nfp_analyzer.literals import under_mask
from nfp_analyzer.match import fits, masked
from nfp_analyzer.match_syntax import parse_match, parse_packet
from traced import HERE


@pytest.mark.parametrize(
    ("match", "inside", "outside"),
    [
        ("ip,nw_dst=10.1.0.9/24", "udp,nw_dst=10.1.0.255", "udp,nw_dst=10.1.1.0"),
        ("ip ip_src = 10.0.0.1/255.0.255.255", "ip,nw_src=10.7.0.1", "ip,nw_src=10.7.0.2"),
        ("tcp_dst=0x100/0xff00, tcp", "tcp,tp_dst=511", "tcp,tp_dst=512"),
        ("dl_type=0x86dd,nw_proto=17,udp_src=53", "udp6,tp_src=53", "udp,tp_src=53"),
        ("ipv6,ipv6_dst=fd00::/8", "tcp6,ipv6_dst=fdff::1", "tcp6,ipv6_dst=fe00::"),
        ("tcp,tcp_flags=+syn-ack", "tcp", "tcp,tcp_flags=syn|ack"),
        ("icmp6,icmpv6_type=128", "icmp6,icmp_type=128", "icmp,icmp_type=128"),
        ("ip,ip_dscp=46", "ip,nw_tos=184,nw_ecn=1", "ip,nw_tos=188"),
        ("ip,nw_frag=yes", "udp,nw_frag=later", "udp"),
    ],
)
def test_matches(match: str, inside: str, outside: str) -> None:
    (parsed,) = parse_match(match, HERE)
    assert fits(parsed, parse_packet(inside, HERE))
    assert not fits(parsed, parse_packet(outside, HERE))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nw_dst=10.0.0.1", "nw_dst needs ip"),
        ("ipv6,nw_dst=10.0.0.1", "nw_dst needs ip"),
        ("ip,tp_dst=80", "tp_dst needs tcp or udp"),
        ("udp,tcp_dst=80", "tcp_dst needs tcp"),
        ("ip,nw_src=::1", "other IP version"),
        ("tcp,udp", "contradicts"),
        ("tcp,tp_dest=80", "did you mean tp_dst"),
        ("ip,dl_vlan=5", "not supported"),
        ("arp", "not supported"),
        ("tcp,tp_dst=65536", "from 0 to 65535"),
        ("tcp,tp_dst=", "needs a value"),
        ("ip,nw_dst=10.0.0.0/33", "prefix length"),
        ("ip,nw_dst=0.0.0.1/0.0.0.1", "gaps"),
        ("ip,nw_frag=later", "'no' or 'yes'"),
        ("ip,ct_state=+est", "cannot be matched"),
    ],
)
def test_bad_matches(text: str, cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        parse_match(text, HERE)


@pytest.mark.parametrize(
    ("text", "state", "direction", "flags"),
    [
        ("tcp", State.NEW, Direction.FORWARD, 2),
        ("tcp,tcp_flags=ack", State.NEW, Direction.FORWARD, 16),
        ("tcp,tcp_flags=rst", State.INVALID, Direction.FORWARD, 4),
        ("tcp,ct_state=trk|est|rpl", State.ESTABLISHED, Direction.REVERSE, 16),
        ("icmp,icmp_type=3,ct_state=+trk+rel-rpl", State.RELATED, Direction.FORWARD, None),
        ("icmp,icmp_type=0", State.INVALID, Direction.FORWARD, None),
    ],
)
def test_packet_defaults(text: str, state: State, direction: Direction, flags: int | None) -> None:
    packet = parse_packet(text, HERE)
    fields = (Field.CT_STATE, Field.DIRECTION, Field.TCP_FLAGS, Field.NW_TTL)
    assert [packet.get(field) for field in fields] == [state, direction, flags, 64]


@pytest.mark.parametrize(
    "text", ["", "ip,nw_src=10.0.0.0/8", "ip,ct_state=new|est", "udp,nw_frag=later,tp_dst=5"]
)
def test_bad_packets(text: str) -> None:
    with pytest.raises(InputError):
        parse_packet(text, HERE)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 255), st.integers(0, 255))
def test_a_mask_expands_to_the_values_that_fit_it(value: int, mask: int) -> None:
    assert under_mask(value, mask, 8) == masked(Field.NW_TOS, value, mask)


def test_the_size_limit_holds_after_gunzip(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    path = tmp_path / "rules.gz"
    path.write_bytes(gzip.compress(b"#\r\n" * 333))
    assert source.read_text(path) == "#\n" * 333
    path.write_bytes(gzip.compress(b"#" * 1001))
    with pytest.raises(InputError, match="limit"):
        source.read_text(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.gz", b"plain"), ("b.gz", gzip.compress(b"x" * 99)[:-9]), ("c", "x".encode("utf-16"))],
    ids=["not gzip", "cut off", "utf-16"],
)
def test_unreadable_files(tmp_path: Path, name: str, content: bytes) -> None:
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        source.read_text(tmp_path / name)


def test_a_flow_as_the_switch_prints_it() -> None:
    ends, header = ("up", "web"), "nw_src=10.0.0.1,nw_dst=10.1.0.5,tp_src=1,tp_dst=80,tcp_flags=syn"
    plain = parse_packet(f"tcp,dl_vlan=0,{header}", HERE)
    link = "vlan_tci=0x0000,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02"
    for port in ("in_port=1", "in_port=up", 'in_port="up"', "direction=forward"):
        assert parse_packet(f"tcp,{port},{link},{header}", HERE, ends) == plain
    for port in ("in_port=web", "direction=reverse", "in_port=2,direction=reverse"):
        far = parse_packet(f"{port},tcp,{link},{header}", HERE, ends)
        assert far == {**plain, Field.DIRECTION: Direction.REVERSE}
    assert parse_packet("in_port=web,tcp,vlan_tci=0x3005", HERE)[Field.VLAN] == 5
    for bad, cause in {
        "in_port=db": "give up or web",
        "in_port=up,ct_state=est|rpl": "different ends",
        "direction=back": "'forward' or 'reverse'",
    }.items():
        with pytest.raises(InputError, match=cause):
            parse_packet(f"tcp,{bad}", HERE, ends)
    with pytest.raises(InputError, match="not supported"):
        parse_match("tcp,in_port=1", HERE)
