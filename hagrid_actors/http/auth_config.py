"""From `auth:` in the settings to credentials."""

from __future__ import annotations

import pkgutil
from typing import Any

from msgspec import structs
from requests.auth import AuthBase, HTTPBasicAuth

from hagrid_actors.http.auth import ApiKey, BearerToken, clean_secret
from hagrid_actors.http.oauth2 import OAuth2
from hagrid_actors.model.config import ApiKeyConfig, AuthConfig, BasicConfig, BearerConfig, OAuth2Config
from hagrid_actors.model.errors import ConfigError

_KINDS: dict[type, Any] = {BearerConfig: BearerToken, ApiKeyConfig: ApiKey, OAuth2Config: OAuth2}


def credentials_from(config: AuthConfig) -> AuthBase:
    if isinstance(config, BasicConfig):
        return HTTPBasicAuth(clean_secret(config.username, "auth.username"), config.password)
    arguments = structs.asdict(config)
    if name := arguments.get("on_refresh"):
        try:
            arguments["on_refresh"] = pkgutil.resolve_name(name)
        except Exception as error:
            raise ConfigError(f"auth.on_refresh must name a function, as module:function: {error}") from None
    credentials: AuthBase = _KINDS[type(config)](**arguments)
    return credentials
