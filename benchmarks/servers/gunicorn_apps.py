"""A WSGI and an ASGI application with no framework, which would only slow them."""

import gc
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from benchmarks.servers import inference

Message = dict[str, Any]

_model = inference.load_model()
gc.freeze()  # gunicorn forks next.


def _answer(body: bytes) -> bytes:
    return orjson.dumps(inference.infer(_model, orjson.loads(body)))


def wsgi(environ: Message, start_response: Callable[..., object]) -> list[bytes]:
    body = _answer(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    start_response("200 OK", headers)
    return [body]


async def asgi(
    scope: Message,
    receive: Callable[[], Awaitable[Message]],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
        body, more = body + message["body"], message.get("more_body", False)
    body = _answer(body)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
