"""Carrying one ASGI request to the proxy's Unix socket, and its response back as it comes.

Each request has a connection of its own, so a hang-up on either side is passed to the other.
"""

import asyncio
import contextlib

import h11
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

_NOT_FORWARDED = (b"connection", b"expect", b"host", b"upgrade")
# Serve's own server writes these.
_NOT_RETURNED = (b"connection", b"date", b"server", b"transfer-encoding")
_READ_BYTES = 65_536


class Bridged(Response):
    """A response that passes its request to the proxy's socket, and streams the answer back."""

    def __init__(self, socket_path: str) -> None:
        super().__init__()
        self._socket_path = socket_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = h11.Connection(h11.CLIENT)
        try:
            head = connection.send(_request(scope))
        except h11.LocalProtocolError:  # its message quotes the header, which may be a key
            await PlainTextResponse("The request is not valid HTTP.", 400)(scope, receive, send)
            return
        reader, writer = await asyncio.open_unix_connection(self._socket_path)
        writer.write(head)
        uploading = asyncio.create_task(_upload(connection, receive, writer))
        try:
            # A response left without its end is one that Serve breaks off too.
            with contextlib.suppress(h11.RemoteProtocolError, OSError):
                await _download(connection, reader, send)
        finally:
            uploading.cancel()
            writer.transport.abort()


def _request(scope: Scope) -> h11.Request:
    path = scope["raw_path"].removeprefix(scope.get("root_path", "").encode()) or b"/"
    query = scope["query_string"]
    headers = [header for header in scope["headers"] if header[0] not in _NOT_FORWARDED]
    return h11.Request(
        method=scope["method"],
        target=path + b"?" + query if query else path,
        headers=[(b"host", b"guardrail"), *headers],
    )


async def _upload(
    connection: h11.Connection, receive: Receive, writer: asyncio.StreamWriter
) -> None:
    """Send the body, then wait for the client to leave."""
    try:
        while (message := await receive())["type"] == "http.request":
            if body := message.get("body"):
                writer.write(connection.send(h11.Data(data=body)))
            if not message.get("more_body"):
                writer.write(connection.send(h11.EndOfMessage()))
            await writer.drain()
    except ConnectionError:  # the proxy has answered without the rest of the body
        return
    except Exception:  # the client is out of reach, which is as if it had left
        pass
    writer.transport.abort()


async def _download(connection: h11.Connection, reader: asyncio.StreamReader, send: Send) -> None:
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            connection.receive_data(await reader.read(_READ_BYTES))
        elif isinstance(event, h11.Response):
            headers = [header for header in event.headers if header[0] not in _NOT_RETURNED]
            await send(
                {"type": "http.response.start", "status": event.status_code, "headers": headers}
            )
        elif isinstance(event, h11.Data):
            await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        elif not isinstance(event, h11.InformationalResponse):
            return
    await send({"type": "http.response.body"})
