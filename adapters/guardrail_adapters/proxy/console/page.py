"""The page itself, as one document that may load nothing else."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from aiohttp import web

_CONSOLE = Path(__file__).parent


def page(folder: Path = _CONSOLE) -> web.Response:
    """The folder's page.html, with its page.css and page.js inline."""
    document, sources = _assembled(folder)
    headers = {
        "content-security-policy": f"default-src 'none'; {sources}; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
    }
    return web.Response(text=document, content_type="text/html", headers=headers)


@cache
def _assembled(folder: Path) -> tuple[str, str]:
    sources = []
    document = (folder / "page.html").read_text("utf-8")
    for tag, file in (("style", "page.css"), ("script", "page.js")):
        content = (folder / file).read_text("utf-8")
        document = document.replace(f"<{tag}></{tag}>", f"<{tag}>{content}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
        sources.append(f"{tag}-src 'sha256-{digest}'")
    return document, "; ".join(sources)
