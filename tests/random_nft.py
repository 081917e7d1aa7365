"""Seeded nftables rule sets over a few values, and packets that have those values."""

from random import Random

_HOSTS = (4, 5, 6, 7, 8, 9)
_PORTS = (21, 22, 23, 24, 80, 443)
_FLAGS = ("syn", "syn", "syn", "syn|ack", "ack", "rst", "fin|ack", "syn|psh")
_DECLARED = """
    set hosts4 { type ipv4_addr; flags interval; elements = { 10.1.0.4/31, 10.2.0.6-10.2.0.8 } }
    set hosts6 { typeof ip6 saddr; flags interval; elements = { fd00:1::4/127, fd00:2::7 } }
    set services { type inet_proto . inet_service
        elements = { tcp . ssh, udp . 23,
                     udp . 80 } }
    map zones { type ifname : verdict; elements = { "eth0" : jump c2, eth1 : goto c3 } }
"""


def _host(rng: Random, version: int, side: int) -> str:
    return (f"10.{side}.0." if version == 4 else f"fd00:{side}::") + str(rng.choice(_HOSTS))


class _Table:
    def __init__(self, rng: Random, family: str, version: int, near: int) -> None:
        self.rng, self.family, self.version, self.near = rng, family, version, near
        self.ip = "ip" if version == 4 else "ip6"

    def several(self, values: tuple[object, ...]) -> list[str]:
        return [str(each) for each in self.rng.sample(values, self.rng.randint(2, 3))]

    def network(self) -> str:
        rng, ip, pick = self.rng, self.ip, self.rng.choice
        end, side = pick((("saddr", self.near), ("daddr", 3 - self.near)))
        host, no = _host(rng, self.version, side), pick(("", "", "!= "))
        base, bits = host[:-1], 32 if self.version == 4 else 128
        mask = "255.255.240.1" if self.version == 4 else "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffd"
        low = f"10.{side}.0.1" if self.version == 4 else f"{base}4"
        return pick(
            (
                f"{ip} {end} {no}{host}",
                f"{ip} {end} {no}{host}/{bits - rng.randint(1, 2)}",
                f"{ip} {end} {no}{base}5-{base}7",
                f"{ip} {end} {no}{{ {base}4, {base}6/{bits - 1} }}",
                f"{ip} {end} {no}@hosts{self.version}",
                f"{ip} {end} & {mask} {no or '== '}{low}",
                f"{ip} {end} . th dport {no}{{ {base}4-{base}6 . 21-23, {base}8 . 80 }}",
                f"{ip} {'ttl' if self.version == 4 else 'hoplimit'} {pick('<>')} {pick((63, 64))}",
                f"{ip} dscp {no}{pick(('cs1', '{ af11, ef }'))}",
                f"{ip} ecn {no}ect0",
            )
        )

    def transport(self) -> str:
        pick = self.rng.choice
        protocol, no = pick(("tcp", "udp")), pick(("", "", "!= "))
        icmp, ports = "icmp" if self.version == 4 else "icmpv6", ", ".join(self.several(_PORTS))
        flags = ",".join(self.several(("syn", "ack", "rst", "fin", "psh")))
        return pick(
            (
                f"{protocol} {pick('sd')}port {no}{pick((*_PORTS, 'ssh', '22-24', '$web'))}",
                f"{protocol} dport {no}{{ {ports} }}",
                f"{protocol} dport {pick(('<', '<=', '>', '>=', 'ne'))} {pick(_PORTS)}",
                f"meta l4proto {no}{pick(('tcp', 'udp', '{ tcp, udp }'))}",
                f"meta l4proto . th dport {no}@services",
                f"tcp flags {pick(('', '== ', '!= ', '! '))}{pick(('syn', 'ack', flags))}",
                f"tcp flags {no}syn / syn,{pick(('ack', 'rst,psh'))}",
                f"tcp flags & ({flags.replace(',', '|')}) {no or '== '}{pick(('0', flags[:3]))}",
                f"tcp flags {no}{{ syn, syn|ack }}",
                f"{icmp} type {no}{pick(('echo-request', '{ echo-reply, echo-request }'))}",
            )
        )

    def context(self, hook: str) -> str:
        pick = self.rng.choice
        no, key = pick(("", "", "!= ")), "oif" if hook == "postrouting" else pick(("iif", "oif"))
        return pick(
            (
                f"{key}name {no}{pick(('eth0', 'eth1', '{ eth1, eth7 }', 'eth*'))}",
                f"{key} {no}eth{pick('01')}",
                f"ct state {no}{pick(('new', 'invalid', '{ new, untracked }', 'related,new'))}",
                f"meta mark {no}{pick(('0', '1', '2', '{ 1, 2 }', '1-3'))}",
                f"mark & 2 {no or '== '}{pick('02')}",
            )
        )

    def conditions(self, hook: str, transport: bool = True) -> list[str]:
        rng = self.rng
        parts = [self.network()] * (rng.random() < 0.5)
        parts += [self.transport()] * (transport and (not parts or rng.random() < 0.6))
        if " th " in " ".join(parts):
            parts = ["meta l4proto { tcp, udp }", next(p for p in parts if " th " in p)]
        return parts + [self.context(hook)] * (rng.random() < 0.5)

    def verdict(self, depth: int) -> str:
        onward = [f"{verb} c{n}" for verb in ("jump", "goto") for n in range(depth + 1, 4)]
        return self.rng.choice(("accept", "accept", "drop", "return", "continue", *onward))

    def rule(self, hook: str, depth: int) -> str:
        pick, verdict = self.rng.choice, self.verdict
        mark = f"meta mark set {pick(('1', '2', 'mark | 2', 'mark ^ 1', 'mark and 1 or 2'))}"
        if self.rng.random() < 0.25:
            ports = f"22 : {verdict(depth)}, 23-80 : {verdict(depth)}"
            mapped = (
                f"{pick(('tcp', 'udp'))} dport vmap {{ {ports}{pick(('', ', * : return'))} }}",
                f"meta mark vmap {{ 0 : {verdict(depth)}, 2 : {verdict(depth)} }}",
                f"ct state vmap {{ new : {verdict(depth)}, invalid : {verdict(depth)} }}",
                "meta mark set udp dport map { 22 : 1, 80 : 2 } return",
                "oifname vmap @zones" if depth < 2 else "counter",
            )
            action = pick(mapped)
            plain = [each for each in self.conditions(hook, False) if " th " not in each]
            plain = [each for each in plain if "l4proto" not in each]
            return " ".join((*plain, action))
        refusal = "reject" if hook == "forward" else "drop"
        inline = f"jump {{ {mark}; {verdict(3)}; }}"
        actions = (verdict(depth), f"counter {verdict(depth)}", f"{mark} {verdict(depth)}", mark)
        action = pick((*actions, *actions, 'log prefix "a # b" drop', refusal, inline))
        return " ".join((*self.conditions(hook), action))

    def translation(self, hook: str) -> str:
        rng, source = self.rng, hook == "postrouting"
        side = self.near if source else 3 - self.near
        one, other = (_host(rng, self.version, side) for _ in range(2))
        verb = f"{'snat' if source else 'dnat'} {self.ip} to"
        bracketed = one if self.version == 4 else f"[{one}]"
        plain = [each for each in self.conditions(hook) if "mark" not in each]
        with_ports = (
            f"udp dport 22-80 {verb} {bracketed}:{rng.choice(_PORTS)}",
            f"{verb} tcp dport map {{ 22 : {one}, 80 : {other} }}",
            f"{verb} udp dport map {{ 21 : {one} . 80, 443 : {other} . 22 }}",
        )
        if rng.random() < 0.4:
            return rng.choice(with_ports)
        action = rng.choice((f"{verb} {one}", "accept", "masquerade" if source else "return"))
        return " ".join((*plain, action))

    def text(self, name: str, priorities: list[int]) -> str:
        rng = self.rng
        blocks = []
        # A regular chain may be reached from any hook, so it names only the interface of exit.
        for depth in (1, 2, 3):
            rules = [self.rule("postrouting", depth) for _ in range(rng.randint(1, 3))]
            blocks.append((f"c{depth}", rules))
        for hook in rng.choices(("prerouting", "forward", "forward", "postrouting"), k=2):
            offset, policy = priorities.pop(), rng.choice(("accept",) * 15 + ("drop",))
            priority = rng.choice((f"filter + {offset}", f"mangle - {offset}", offset))
            rules = [self.rule(hook, 0) for _ in range(rng.randint(1, 4))]
            head = f"type filter hook {hook} priority {priority}; policy {policy};"
            blocks.append((f"{hook}{offset}", [head, *rules]))
        for hook in ("prerouting", "postrouting"):
            head = f"type nat hook {hook} priority {priorities.pop() * rng.choice((-5, 5))}"
            rules = [self.translation(hook) for _ in range(rng.randint(1, 3))]
            blocks.append((f"nat_{hook}", [head, *rules]))
        if rng.random() < 0.3:
            head = f"type filter hook prerouting priority raw + {priorities.pop()}"
            blocks.append(("early", [head, f"{self.ip} saddr @hosts{self.version} notrack"]))
        chains = "".join(
            f"    chain {chain} {{\n" + "".join(f"        {rule}\n" for rule in rules) + "    }\n"
            for chain, rules in blocks
        )
        return f"table {self.family} {name} {{{_DECLARED}{chains}}}\n"


def random_script(rng: Random, version: int, near: int) -> str:
    """For packets from side `near`, 1 or 2. No two chains have one priority."""
    priorities = rng.sample(range(1, 30), 10)
    families = ("inet", "ip" if version == 4 else "ip6")
    tables = (
        _Table(rng, f, version, near).text(f"t{n}", priorities) for n, f in enumerate(families)
    )
    return "flush ruleset\ndefine web = { 80, https }\n" + "".join(tables)


def random_packet(rng: Random, version: int, near: int) -> str:
    pick, six = rng.choice, "6" * (version == 6)
    ports = f"tp_src={pick(_PORTS)},tp_dst={pick(_PORTS)}"
    echo = pick((8, 0) if version == 4 else (128, 129))
    head = pick(
        (
            f"tcp{six},{ports},tcp_flags={pick(_FLAGS)}",
            f"tcp{six},{ports},tcp_flags={pick(_FLAGS)}",
            f"udp{six},{ports}",
            f"udp{six},{ports}",
            f"icmp{six},icmp_type={echo}",
        )
    )
    end = "ipv6" if six else "nw"
    ends = f"{end}_src={_host(rng, version, near)},{end}_dst={_host(rng, version, 3 - near)}"
    return f"{head},{ends},nw_ttl={pick((63, 64, 65))},nw_tos={pick((0, 32, 40, 184))}"
