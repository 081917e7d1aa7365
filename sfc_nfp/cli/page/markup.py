"""Builds the page as a tree, so that a string can only ever be text."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from sfc_nfp.cli.output import printable

type Content = Element | str | Iterable[Content] | None


def tag(name: str, /, *contents: Content, **attributes: object) -> Element:
    """`name` may end in classes, as in `td.number`. An attribute's `_` stands for `-`."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), printable(str(value)))
    _append(element, contents)
    return element


def _append(element: Element, content: Content) -> None:
    if isinstance(content, Element):
        element.append(content)
    elif isinstance(content, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + printable(content)
    elif isinstance(content, str):
        element.text = (element.text or "") + printable(content)
    elif content is not None:
        for each in content:
            _append(element, each)


def prose(text: str) -> Content:
    """Messages put the chain file's keys in backticks."""
    parts = re.split(r"`([\w: ]+)`", text)
    return [tag("code", part) if number % 2 else part for number, part in enumerate(parts)]


def match(text: str) -> Element:
    """A match or a packet, which may break after each comma."""
    return tag("code", ([term, tag("wbr")] for term in re.split(r"(?<=,)", text)))


def table(columns: Sequence[str], rows: Iterable[Sequence[Content]], look: str = "rows") -> Element:
    head = tag("thead", tag("tr", (tag("th", column, scope="col") for column in columns)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag(f"table.{look}", head if any(columns) else None, body))
