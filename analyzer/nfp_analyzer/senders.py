"""The headers by which one owner's forward packets are known, as functions rewrite them."""

from ipaddress import ip_network

from nfp_analyzer.carried import SOURCE_ADDRESSES, Matches, less, rewritten, translated_sources
from nfp_analyzer.fields import Field
from nfp_analyzer.function import Function
from nfp_analyzer.graph import Sender
from nfp_analyzer.match import both
from nfp_analyzer.traffic import addressed

Senders = tuple[Sender, ...]


def lent(function: Function) -> Matches | None:
    """The source addresses that it gives packets. None if neither its rules nor its keys say."""
    if (found := translated_sources(function)) is not None:
        return found
    own = (ip_network(each.ip) for side in function.sides.egress for each in side.addresses)
    return addressed(own, source=True) or None


def beyond(function: Function, senders: Senders) -> Senders:
    """As they leave the function."""
    written = rewritten(function)
    others = written - SOURCE_ADDRESSES - {Field.FAMILY}
    kept = [each._replace(match=less(each.match, others)) for each in senders]
    if written.isdisjoint(SOURCE_ADDRESSES):
        return distinct_senders(kept)
    addresses, rest = lent(function), [less(each.match, written) for each in senders]
    given = rest if addresses is None else both(rest, addresses)
    found = [Sender(match, function.name, known=addresses is not None) for match in given]
    return distinct_senders(found + [each._replace(past=function.name) for each in kept])


def distinct_senders(senders: list[Sender]) -> Senders:
    return tuple({each.key: each for each in senders}.values())
