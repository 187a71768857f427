"""The portal's one HTML frame, and its static files."""

from functools import cache
from hashlib import sha256
from html import escape
from pathlib import Path
from string import Template

from aiohttp import web

from ingress.context import CONTEXT
from ingress.responses import root_of

_STATIC = Path(__file__).parent / "static"
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
    "Vary": "X-Forwarded-Prefix",
}
_NO_SCRIPT = (
    '<noscript><p class="state card">This page needs JavaScript. <a href="rules">The rules</a> do not.</p></noscript>'
)

routes = web.RouteTableDef()


@cache
def _files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in _STATIC.iterdir() if path.is_file()}


def page(request: web.Request, title: str, main: str, script: str, status: int = 200) -> web.Response:
    """`main` is HTML, with relative links. `script` names the module that brings it to life."""
    frame = Template(_files()["frame.html"].decode())
    settings = request.app[CONTEXT].settings
    sign_in = {"issuer": escape(settings.oidc_issuer or ""), "redirect_uri": escape(settings.oidc_redirect_uri or "")}
    text = frame.substitute(sign_in, root=root_of(request), title=escape(title), main=main, script=script)
    return web.Response(text=text, status=status, content_type="text/html", headers=_HEADERS)


@routes.get("/", name="portal_page")
async def portal(request: web.Request) -> web.Response:
    return page(request, "Portal", _NO_SCRIPT, "app")


@routes.get("/static/{file}", name="static_file")
async def static_file(request: web.Request) -> web.Response:
    name = request.match_info["file"]
    if name not in _files() or (content_type := TYPES.get(Path(name).suffix)) is None:
        raise web.HTTPNotFound
    body = _files()[name]
    headers = _HEADERS | {"ETag": f'"{sha256(body).hexdigest()[:20]}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)
