"""Answers a POST that finds the gate full straight from the parser, with bytes made beforehand.

`Edge` gives the same answer, for several times the work. In an overload most requests are refused,
and that work would leave no time for the others.
"""

from dataclasses import asdict
from typing import Any

from audition.web.edge import NOT_KEPT
from audition.web.failures import OPENAI_PREFIX, json_error
from audition.web.gate import gateway_busy
from audition.web.gateway import Gateway
from audition.web.http_protocol import GuardedProtocol


def _busy_answer(as_openai: bool) -> bytes:
    response = json_error(asdict(gateway_busy().failure), 503, {"Retry-After": "1"}, as_openai)
    lines = (b"%s: %s" % each for each in [*response.raw_headers, *NOT_KEPT])
    return b"\r\n".join([b"HTTP/1.1 503 Service Unavailable", *lines, b"", response.body])


_BUSY, _BUSY_AS_OPENAI = _busy_answer(False), _busy_answer(True)
_OPENAI_PREFIX = OPENAI_PREFIX.encode()


class RefusingProtocol(GuardedProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._gateway: Gateway = self.app_state["gateway"]
        self._is_refusing = False

    def begin_request(self) -> None:
        self._is_refusing = self._can_answer_at_once() and not self._gateway.gate.expects_one_more()
        if not self._is_refusing:
            super().begin_request()

    def take_body(self, body: bytes) -> None:
        if not self._is_refusing:
            super().take_body(body)

    def end_request(self) -> None:
        if not self._is_refusing:
            return super().end_request()
        self._gateway.gate.refusals.inc()
        self.transport.write(_BUSY_AS_OPENAI if self.url.startswith(_OPENAI_PREFIX) else _BUSY)
        if self.parser.should_keep_alive() and self.parser.get_http_version() == "1.1":
            self.on_response_complete()
        else:
            self.transport.close()
        return None

    def _can_answer_at_once(self) -> bool:
        is_its_turn = self.cycle is None or self.cycle.response_complete
        is_waiting = self.expect_100_continue or self.flow.write_paused
        return is_its_turn and not is_waiting and self.parser.get_method() == b"POST"
