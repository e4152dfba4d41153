"""Saying what really went wrong. No error's own message is used: it could quote a user's text."""

import errno
import logging
import os
import traceback

import aiohttp

from guardrail_adapters.traffic.http import HttpReply, error_reply
from guardrail_adapters.wire.base import Format

log = logging.getLogger("guardrail.proxy")

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.ENOSPC)


def failure_reply(wire: Format, error: Exception) -> HttpReply:
    """The 5xx response for an error, which says whether the upstream or the proxy failed."""
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        log.error("out of resources: %s", _reason(error))
        message = f"The proxy is out of resources: {_reason(error)}."
        return error_reply(wire, 503, "out_of_resources", message)
    if isinstance(error, aiohttp.ServerTimeoutError):
        return error_reply(wire, 504, "upstream_timeout", "The upstream did not answer in time.")
    if isinstance(error, aiohttp.ClientError):
        return error_reply(wire, 502, "upstream_failed", _upstream_problem(error))
    cause = f": {_reason(error)}" if isinstance(error, OSError) else ""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected %s%s\n%s", type(error).__name__, cause, frames)
    return error_reply(wire, 500, "guard_failed", f"The guard failed, so nothing is passed{cause}.")


def _upstream_problem(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "The upstream's TLS certificate was not accepted."
    if isinstance(error, aiohttp.ClientSSLError):
        return "The TLS handshake with the upstream failed."
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "The upstream's host name could not be resolved."
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"The upstream could not be reached: {_reason(error)}."
    if isinstance(error, aiohttp.ClientResponseError):
        return "The upstream's answer was not valid HTTP."
    return "The upstream broke off its answer."


def _reason(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else type(error).__name__
