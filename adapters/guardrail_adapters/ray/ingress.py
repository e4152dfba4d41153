"""A replica of the proxy: the server of `guardrail serve`, on a socket that only it can reach."""

import logging
import socket
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import Response

from guardrail.config.guard import Config
from guardrail_adapters.proxy.policies import watch_policies
from guardrail_adapters.proxy.server import Setup, running
from guardrail_adapters.ray.bridge import Bridged
from guardrail_adapters.ray.encoder import RemoteEncoder


class ProxyReplica:
    """A replica of the `proxy` deployment, which bridges Serve's requests to its own server."""

    async def __init__(  # type: ignore[misc]
        self, config: Config, encoder: DeploymentHandle[Any] | None
    ) -> None:
        self._stack = AsyncExitStack()
        ours = logging.getLogger("guardrail")
        ours.handlers = list(logging.getLogger("ray.serve").handlers)
        ours.setLevel(logging.INFO)
        ours.propagate = False
        reader = None if encoder is None else await RemoteEncoder.connect(encoder, config.encoder)
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="guardrail-")))
            self._socket_path = str(folder / "proxy")
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(self._socket_path)
            setup = Setup(config, watch_policies(config), folder, [listener])
            await stack.enter_async_context(running(setup, reader))
            self._stack = stack.pop_all()

    async def __call__(self, request: Request) -> Response:
        return Bridged(self._socket_path)

    async def __del__(self) -> None:
        """Serve awaits this once the replica has drained."""
        await self._stack.aclose()
