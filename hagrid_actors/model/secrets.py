"""Keeps secrets, and terminal escapes, out of the text that we report."""

from __future__ import annotations

import json
import re
import threading
from urllib.parse import quote, quote_plus

SECRET_NAME = re.compile(r"key|token|secret|passw|auth|signature|credential|cookie|session|^sig$", re.IGNORECASE)
_QUERY_PAIR = re.compile(r"(?<=[?&])([^=&\s]{1,64})=[^&\s\"'#]+")
_USER_INFO = re.compile(r"(?<=://)[^/@\s]+@")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORTEST = 4  # anything shorter would blank out ordinary words and numbers
_MOST_KEPT = 256


class Secrets:
    """The secret values that one sync has used."""

    def __init__(self) -> None:
        self._values: dict[str, None] = {}
        self._lock = threading.Lock()

    def add(self, value: object) -> None:
        if not isinstance(value, str) or len(value) < _SHORTEST or value in self._values:
            return
        raw = value.encode(errors="replace")
        with self._lock:
            for form in (value, quote(raw, safe=""), quote_plus(raw), json.dumps(value)[1:-1]):
                self._values.pop(form, None)
                self._values[form] = None
            while len(self._values) > _MOST_KEPT:  # signed requests bring a new value each
                del self._values[next(iter(self._values))]

    def scrub(self, text: str) -> str:
        with self._lock:
            values = sorted(self._values, key=len, reverse=True)
        for value in values:
            text = text.replace(value, "***")
        text = _QUERY_PAIR.sub(lambda pair: f"{pair[1]}=***" if SECRET_NAME.search(pair[1]) else pair[0], text)
        text = _USER_INFO.sub("***@", text)
        return _CONTROL.sub(lambda control: ascii(control[0])[1:-1], text)
