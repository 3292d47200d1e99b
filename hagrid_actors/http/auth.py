"""Credentials. They are applied on each attempt, and only to the origin of `base_url`."""

from __future__ import annotations

from requests import PreparedRequest
from requests.auth import AuthBase

from hagrid_actors.model.config import AuthConfig
from hagrid_actors.model.errors import ConfigError


class Credentials(AuthBase):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(***)"


def clean_secret(value: object, what: str) -> str:
    """Some APIs answer an empty credential as they would a stranger, with fewer rows and no error."""
    if not isinstance(value, str) or not value.strip():
        raise ConfigError(f"{what} is empty, or is not text: is its environment variable set?")
    if not value.strip().isprintable():
        raise ConfigError(f"{what} holds a line break or another control character")
    return value.strip()


class BearerToken(Credentials):
    """Sends `Authorization: Bearer <token>`."""

    def __init__(self, token: str) -> None:
        self._token = clean_secret(token, "the bearer token")

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def from_config(config: AuthConfig) -> Credentials:
    return BearerToken(config.token)
