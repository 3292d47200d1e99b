"""The object that a host starts once, and runs all its syncs on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self, TypedDict, Unpack

from hagrid_actors.config_file import ConfigSource, load_config
from hagrid_actors.host import SyncHost
from hagrid_actors.http.adapter import Adapter, Route
from hagrid_actors.http.auth_config import credentials_from
from hagrid_actors.http.session import Auth
from hagrid_actors.model.config import Config
from hagrid_actors.model.connector import Connector
from hagrid_actors.model.errors import ConfigError
from hagrid_actors.model.paths import suggest
from hagrid_actors.model.steps import RateLimit
from hagrid_actors.sync import Sync
from hagrid_actors.traverser.settings import same_name


class SyncOptions(TypedDict, total=False):
    namespace: str
    """The tenant. Its syncs share their rate limits, and nothing crosses to another."""
    base_url: str | None
    auth: Auth | None
    baggage: Mapping[str, Any] | None
    rate_limit: RateLimit | None
    """One budget for every call of the sync, on top of the steps' own."""
    only: Iterable[type | str] | None
    """Fetch just what these assets or steps need."""
    limit: int | None
    """For a trial: each step stops after this many records. A sync that this cuts short ends CANCELLED."""
    services: Iterable[object] | Mapping[type, object] | None
    """Objects for hooks to find with `get_service`."""


class ActorSystem:
    """Safe from any thread. Use it as a context manager, or call `stop`."""

    def __init__(self, config: Config, make_adapter: Callable[[Route], Adapter] | None = None) -> None:
        self.config = config
        self._host = SyncHost(config, make_adapter)

    @classmethod
    def start(cls, config: ConfigSource = None) -> Self:
        """`config` is the path of a hagrid.yml, or a mapping with the same keys."""
        return cls(load_config(config))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Cancel every sync, and end every thread and connection."""
        self._host.stop()

    def start_sync(self, connector: Connector | None = None, **options: Unpack[SyncOptions]) -> Sync:
        return self.create_sync(connector, **options).start()

    def create_sync(self, connector: Connector | None = None, **options: Unpack[SyncOptions]) -> Sync:
        """A sync to configure, and then to `start`. What is left out comes from the `connector:` settings."""
        for name in options.keys() - SyncOptions.__annotations__.keys():
            raise TypeError(f"a sync has no option {name!r}; {suggest(name, SyncOptions.__annotations__)}")
        if not isinstance(connector, Connector | None):
            raise ConfigError(f"expected a Connector(steps=[...]), not {connector!r}")
        defaults = self.config.connector
        base_url = options.get("base_url") or defaults.base_url
        # The configured credentials are for the configured server, not for whichever one a sync names.
        if defaults.auth and "auth" not in options and defaults.base_url not in (None, base_url):
            raise ConfigError(
                "connector.auth belongs to connector.base_url: for another base_url pass auth=, or auth=None"
            )
        return Sync(
            self._host,
            connector or self.connector,
            namespace=options.get("namespace", defaults.namespace),
            base_url=base_url,
            auth=self.auth if "auth" not in options else options.get("auth"),
            baggage={**defaults.baggage, **(options.get("baggage") or {})},
            rate_limit=options.get("rate_limit"),
            only=options.get("only"),
            limit=options.get("limit"),
            services=options.get("services") or (),
        )

    @cached_property
    def auth(self) -> Auth | None:
        """The credentials of `connector.auth`. One object serves every sync, so a token is refreshed once."""
        return credentials_from(self.config.connector.auth) if self.config.connector.auth else None

    @cached_property
    def connector(self) -> Connector:
        """The one that `connector.package` names."""
        if not self.config.connector.package:
            raise ConfigError("no connector: pass one to start_sync, or set connector.package in hagrid.yml")
        connector = Connector.from_package(self.config.connector.package)
        names = [step.__name__ for step in connector.steps]
        for given in self.config.traverser.steps:
            if not any(same_name(given, name) for name in names):
                raise ConfigError(f"traverser.steps.{given} is no step of the connector; {suggest(given, names)}")
        return connector
