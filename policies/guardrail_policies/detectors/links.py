"""Links and images in plain text, Markdown and HTML.

Renderers disagree on where a link ends and on what a backslash means, so a link has every host
that one of them would reach.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from guardrail_policies.detectors import markup
from guardrail_policies.detectors.bare_domains import bare_domains
from guardrail_policies.detectors.base import SHORTEST_LOOKAHEAD, Span, Text
from guardrail_policies.detectors.decoded import Decoded, json_replacements
from guardrail_policies.detectors.folding import well_formed
from guardrail_policies.detectors.hosts import LONGEST_AUTHORITY, UNKNOWN_HOST, hosts_in, is_under
from guardrail_policies.detectors.patterns import compile_regex

_WEB_SCHEMES = ("https", "http", "ftps", "ftp", "wss", "ws")
_SLASHES = re.compile(r":[/\\]+")
# A quote ends a link only as it ends a string of JSON.
_WIDEST_AUTHORITY = re.compile(rf'(?:[^\s/?#<>"]|"(?![,:}}\]])){{0,{LONGEST_AUTHORITY + 1}}}')
_NARROWEST_AUTHORITY = re.compile(r"""(?:\[[\w:.]*\])?[^"'()\[\]`|,;*\\]*""")
_REST_OF_LINK = re.compile(
    r"""(?:[^\s<>"`\]\\\u3001-\u3011\uff01\uff08\uff09\uff0c\uff1b\uff1f]|\](?!\()|\\(?![nrt"]))*+"""
)
_SURELY_OF_LINK = re.compile(r"[\w./:?#=&%+@~$-]*", re.ASCII)
_TRAILING_MARKS = ".,:;!?'*_~|\\"
_BRACKETS = {")": "(", "]": "[", "}": "{"}

# What a destination follows: Markdown's brackets, an attribute of HTML, or a style's url().
_OPENING = compile_regex(
    r"\](?:\(|:)\s*<?|\burl\(\s*"
    r"|\b(?:href|src|srcset|action|formaction|poster|data|background|ping|url)\s*=\s*",
    case_sensitive=False,
)
_UNQUOTED_AUTHORITY = re.compile(rf"[^\s>]{{0,{2 * LONGEST_AUTHORITY}}}")
_DROPPED_BY_BROWSERS = dict.fromkeys(map(ord, "\t\n\r"))
_BLANKS = "".join(map(chr, range(33)))
_ABSOLUTE = re.compile(
    r"(?:(?:https?|ftp|wss?):[/\\]*|(?:[a-z][a-z0-9+.-]{1,30}:)?[/\\]{2,})([^/?#]*)", re.IGNORECASE
)
_RUNS_CODE = re.compile(r"javascript:|vbscript:|data:(?!image/)\w+/", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Link:
    """Where a link stands in a text, and the hosts that it may lead to."""

    start: int
    end: int
    hosts: frozenset[str]

    def stays_within(self, domains: Sequence[str]) -> bool:
        """Whether every host is under one of the domains."""
        return all(is_under(host, domains) for host in self.hosts)


@dataclass(frozen=True)
class OutsideLinks:
    """The detector of a `url` rule."""

    domains: Sequence[str]
    lookahead: int = SHORTEST_LOOKAHEAD
    version: str = "built-in"

    def detect(self, text: Text) -> list[Span]:
        """The links that leave the domains, in order. Those that overlap become one."""
        spans: list[Span] = []
        for link in text.derived(links):
            if link.stays_within(self.domains):
                continue
            if spans and link.start < spans[-1].end:
                spans[-1] = Span(spans[-1].start, max(spans[-1].end, link.end))
            else:
                spans.append(Span(link.start, link.end))
        return spans


def links(text: str) -> list[Link]:
    """Every link, as written and behind JSON's, Markdown's and HTML's escapes, by its start."""
    found = set(_in_every_view(well_formed(text), (json_replacements, markup.character_escapes)))
    return sorted((link for link in found if link.hosts), key=lambda link: (link.start, link.end))


def _in_every_view(text: str, decoders: Sequence[markup.Decoder]) -> Iterator[Link]:
    yield from _in_destinations(text)
    yield from _in_prose(text)
    for index, decoder in enumerate(decoders):
        decoded = Decoded(text, decoder(text))
        if decoded.text != text:
            for link in _in_every_view(well_formed(decoded.text), decoders[index + 1 :]):
                start, end = decoded.written_span(link.start, link.end)
                yield replace(link, start=start, end=end)
            return


def _in_prose(text: str) -> Iterator[Link]:
    starts = list(_own_starts(text))
    for (start, host_start, host_end), (limit, _, _) in pairwise([*starts, (len(text), 0, 0)]):
        if start < host_start:
            widest = _WIDEST_AUTHORITY.findall(
                text[host_start : host_start + LONGEST_AUTHORITY + 1]
            )
            hosts = _hosts_of(widest[0])
        else:
            hosts = frozenset(hosts_in(text[start:host_end]))
        end = host_end
        if start < host_start or text.startswith(("/", ":", "?"), host_end):
            end = host_start + _length_of_link(text[host_start:limit])
        yield Link(start, end, hosts)


def _own_starts(text: str) -> Iterator[tuple[int, int, int]]:
    """Where each link starts, where its host does, and where that ends if it has no scheme.

    A link's path may name other sites, to which a browser does not go. But behind a mark at which
    some renderer ends the link, such as a table's bar, they are links of their own.
    """
    bare = ((start, start, end) for start, end in bare_domains(text))
    covered = 0
    for start, host_start, host_end in sorted([*_after_schemes(text), *bare]):
        if start >= covered:
            surely_own = _SURELY_OF_LINK.match(text, max(host_start, host_end))
            covered = surely_own.end() if surely_own else host_start
            yield start, host_start, host_end


def _after_schemes(text: str) -> Iterator[tuple[int, int, int]]:
    for slashes in _SLASHES.finditer(text):
        colon = slashes.start()
        before = text[max(0, colon - 5) : colon].lower()
        if scheme := next(filter(before.endswith, _WEB_SCHEMES), None):
            yield colon - len(scheme), slashes.end(), 0


def _hosts_of(widest: str) -> frozenset[str]:
    # Chinese and Thai go on without a space, so length alone does not hide a host there.
    if len(widest) > LONGEST_AUTHORITY and not widest.isascii() and "@" not in widest:
        widest = widest[:LONGEST_AUTHORITY]
    narrowest = _NARROWEST_AUTHORITY.findall(widest)[0]
    return frozenset(host for authority in {widest, narrowest} for host in hosts_in(authority))


def _length_of_link(text: str) -> int:
    """How much of the text is a link, without the punctuation and brackets of its sentence."""
    rest = _REST_OF_LINK.match(text)
    written = rest[0] if rest else ""
    unopened = {close: written.count(close) - written.count(o) for close, o in _BRACKETS.items()}
    end = len(written)
    while end and (written[end - 1] in _TRAILING_MARKS or unopened.get(written[end - 1], 0) > 0):
        end -= 1
        if written[end] in unopened:
            unopened[written[end]] -= 1
    return end


def _in_destinations(text: str) -> Iterator[Link]:
    openings = [opening.span() for opening in _OPENING.finditer(text)]
    for (opened, start), (following, _) in pairwise([*openings, (len(text), 0)]):
        quote = text[start : start + 1]
        if quote and quote in "\"'":
            start += 1
            closed = text.find(quote, start)
            end = len(text) if closed < 0 else closed
            is_list = text[opened : opened + 6].lower().startswith(("srcset", "ping"))
            values = text[start:end].replace(",", " ").split() if is_list else [text[start:end]]
        else:
            # It ends by the next destination at the latest, which keeps the work linear.
            end = start + _length_of_link(text[start:following])
            ahead = _UNQUOTED_AUTHORITY.match(text, start)
            values = [text[start:end], ahead[0] if ahead else ""]
        hosts = frozenset(host for value in values for host in _hosts_of_destination(value))
        if hosts and end > start:
            yield Link(start, end, hosts)


def _hosts_of_destination(value: str) -> Iterator[str]:
    value = value.lstrip(_BLANKS).translate(_DROPPED_BY_BROWSERS)
    if absolute := _ABSOLUTE.match(value):
        yield from hosts_in(absolute[1])
        yield from hosts_in(_NARROWEST_AUTHORITY.findall(absolute[1])[0])
    elif value[:7].lower() == "mailto:":
        for address in value.split("@")[1:]:
            yield from hosts_in(re.split(r"[?&,;)]", address)[0])
    elif _RUNS_CODE.match(value):
        yield UNKNOWN_HOST
