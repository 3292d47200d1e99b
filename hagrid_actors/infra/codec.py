"""One step's beans as bytes, and back."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import msgspec
from msgspec import Raw

from hagrid_actors.infra.fingerprints import IRREGULAR, shape_of
from hagrid_actors.model.beans import Bean
from hagrid_actors.model.secrets import Secrets

_encode = msgspec.json.Encoder().encode
_runs = msgspec.json.Decoder(list[tuple[int, Raw]]).decode
_GRANTS = r"(?:access|refresh|auth|api|bearer|session)[-_]?token|client[-_]?secret|api[-_]?key|password"
_GRANT_FIELD = re.compile(rf"[{{,](?:{_GRANTS}):", re.IGNORECASE)
_GRANT = re.compile(rf'"(?:{_GRANTS})":"[^"]'.encode(), re.IGNORECASE)
"""A credential that a step fetches isn't known as one until another step sends it, so it is told by its name."""


class Codec:
    """Beans are stored before their hooks have run, as JSON: a list of [the type's place in `bean`, its records]."""

    def __init__(self, kinds: Sequence[type[Bean]], secrets: Secrets) -> None:
        self._kinds = kinds
        self._secrets = secrets
        self._is_irregular = any(IRREGULAR in shape_of(kind) for kind in kinds)
        self._may_grant = any(_GRANT_FIELD.search(shape_of(kind)) for kind in kinds)

    def encode(self, beans: list[Bean], from_json: bool) -> bytes | None:
        """None for beans that would not come back the same, or that hold a credential."""
        try:
            if len(self._kinds) == 1 and from_json:
                data = _encode([(0, beans)])
            else:
                data = _encode([(self._kinds.index(kind), list(run)) for kind, run in groupby(beans, type)])
            is_faithful = (from_json and not self._is_irregular) or self.decode(data) == beans
        except Exception:
            return None
        has_credential = self._secrets.shown_in(data, shortest=8) or (self._may_grant and _GRANT.search(data))
        return data if is_faithful and not has_credential else None

    def decode(self, data: bytes) -> list[Bean]:
        kinds: Any = self._kinds
        runs = [msgspec.json.decode(run, type=list[kinds[place]]) for place, run in _runs(data)]
        return runs[0] if len(runs) == 1 else list(chain.from_iterable(runs))
