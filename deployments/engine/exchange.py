"""One request's passage through vLLM's routes."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from starlette.types import ASGIApp, Message

from admission.errors import Reason, Refusal
from compile_tier.tasks import Background
from deployments.calls import Forward, Head
from deployments.engine.errors import from_error_body


class Exchange:
    """Carries what vLLM's preprocessing loses, and holds a stream's 200 back until its grammar is settled."""

    def __init__(self, forward: Forward, emit: Callable[[Head | bytes], None]) -> None:
        self.forward = forward
        self.settled = not forward.admitted.stream
        self.logprobs = 0  # entries in what vLLM is about to send
        self.timing: dict[str, str] = {}  # for the Server-Timing header
        # Set if vLLM runs a tool or reasoning parser, which may fold the caller's grammar into another.
        self.parser: Any = None
        self.request: Any = None
        self.asked: Any = None
        self.masked_from_start: bool | None = None  # no prompt of the request leaves reasoning open
        self._emit = emit
        self._start: Message = {}
        self._held: list[bytes] | None = []
        self._body: bytes | None = forward.admitted.body
        self._began = time.perf_counter()
        self._outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, app: ASGIApp, tasks: Background) -> None:
        """However this ends, vLLM sees a disconnect. Cancelling its route would leave the route's tasks running."""
        tasks.spawn(self._call(app))
        await self._outcome

    def note_prompt(self, prompt: Any, reasoning_ended: bool | None) -> bool | None:
        """For a prompt that has a grammar. Returns vLLM's `reasoning_ended`: no mask binds a sequence until then."""
        if self.parser is None:
            return True  # on a route that parses no reasoning, all the text is constrained
        ended = reasoning_ended
        if ended is None:
            ended = self.parser.is_reasoning_end(prompt.get("prompt_token_ids", []))
        own_grammar = self.request._grammar_from_parser  # which has a place for reasoning
        self.masked_from_start = ended and not own_grammar and self.masked_from_start is not False
        return ended or reasoning_ended

    def refuse(self, refusal: Refusal) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(refusal)

    def head(self, headers: list[tuple[bytes, bytes]]) -> Head:
        self.timing["replica"] = f"dur={1e3 * (time.perf_counter() - self._began):.1f}"
        timing = ", ".join(f"{name};{value}" for name, value in self.timing.items())
        return Head([*headers, (b"server-timing", timing.encode())])

    async def _call(self, app: ASGIApp) -> None:
        admitted = self.forward.admitted
        headers = {
            **admitted.headers,
            "content-type": "application/json",
            "x-request-id": self.forward.request_id,
        }
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},  # under which Starlette listens for a disconnect
            "http_version": "1.1",
            "method": "POST",
            "scheme": "http",
            "path": admitted.route.value,
            "query_string": b"",
            "headers": [(name.encode(), value.encode("latin-1")) for name, value in headers.items()],
        }
        CURRENT.set(self)
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            if not self._outcome.done():
                self._outcome.set_exception(error)
        self.refuse(Refusal(Reason.INTERNAL, "vLLM ended the request without finishing its reply."))

    async def _receive(self) -> Message:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body}
        await asyncio.wait([self._outcome])
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._outcome.done():
            return
        if message["type"] == "http.response.start":
            self._start = message
            return
        body, last = message.get("body", b""), not message.get("more_body")
        if self._held is not None:
            self._held.append(body)
            failed = self._start["status"] >= 400
            if not last and (failed or not self.settled):
                return
            body, self._held = b"".join(self._held), None
            if failed:
                self.refuse(from_error_body(self._start["status"], body, self.forward.admitted))
                return
            self._emit(self.head(self._start["headers"]))
        if body:
            self._emit(body)
        if last:
            self._outcome.set_result(None)


CURRENT: ContextVar[Exchange] = ContextVar("exchange")
