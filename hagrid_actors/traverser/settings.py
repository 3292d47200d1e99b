"""One sync's limits for each step."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from typing import Any

from hagrid_actors.model.config import Config, StepConfig
from hagrid_actors.model.connector import Connector, Plan
from hagrid_actors.model.context import SyncContext
from hagrid_actors.model.dag import StepPlan
from hagrid_actors.model.errors import ConfigError
from hagrid_actors.model.paths import type_name
from hagrid_actors.model.steps import RateLimit, Step
from hagrid_actors.traverser.budgets import Budgets, Permits
from hagrid_actors.traverser.retries import RetryPolicy
from hagrid_actors.traverser.walk import NodeSetup


class TraverserSettings:
    """`sync.traverser_config`. Safe from any thread."""

    def __init__(
        self, connector: Connector, plan: Plan, config: Config, sync_limit: RateLimit | None, origin: str | None
    ) -> None:
        self._steps = connector.steps
        self._plan = plan
        self._config = config
        self._sync_limit = sync_limit
        # Each sync brings a new RateLimit object, so it is known by its figures.
        self._common_key = (sync_limit.calls, sync_limit.seconds) if sync_limit else origin
        self._lock = threading.Lock()
        self._permits: dict[Hashable, Permits] = {}
        self._keys = {step: self._budget_key(each) for step, each in plan.steps.items()}
        self._limits = {self._keys[step]: each.hierarchy.rate_limit for step, each in plan.steps.items()}
        for step, each in plan.steps.items():
            declared, given = each.hierarchy.rate_limit, self._overrides(each)
            if given.rate_limit or given.duration:
                calls = given.rate_limit or (declared and declared.calls)
                if not calls:
                    raise ConfigError(f"traverser.steps.{each.name} has a duration but no rate_limit")
                self._limits[self._keys[step]] = RateLimit(
                    calls, given.duration or (declared.seconds if declared else 1)
                )

    def set_step_rate_limit(self, step: type[Step], calls: int, seconds: float = 1) -> None:
        """Takes effect at once, and counts the calls already made. A shared RateLimit changes for all its steps."""
        if step not in self._steps:
            raise ConfigError(f"{type_name(step)} is not a step of this sync's connector")
        limit = RateLimit(calls, seconds)
        if step in self._keys:
            with self._lock:
                self._limits[self._keys[step]] = limit
                if permits := self._permits.get(self._keys[step]):
                    permits.set_limit(limit)

    def _attach(self, budgets: Budgets, sync: weakref.ref[SyncContext]) -> list[NodeSetup]:
        """Take up the namespace's budgets, as the sync starts to run."""
        common = budgets.get(("sync", self._common_key))
        with budgets.lock:
            common.set_limit(self._sync_limit)
        with self._lock:
            for key, limit in self._limits.items():
                self._permits[key] = Permits(budgets, budgets.get(key), common)
                self._permits[key].set_limit(limit)
        return [
            NodeSetup(
                plan,
                self._overrides(plan).concurrency or plan.hierarchy.concurrency,
                self._permits[self._keys[step]],
                RetryPolicy(self._config.http),
                sync,
            )
            for step, plan in self._plan.steps.items()
        ]

    def _overrides(self, plan: StepPlan) -> StepConfig:
        named = (given for name, given in self._config.traverser.steps.items() if same_name(name, plan.name))
        return self._config.traverser.steps.get(plan.name) or next(named, StepConfig())

    @staticmethod
    def _budget_key(plan: StepPlan) -> Any:
        return plan.hierarchy.rate_limit or plan.step


def same_name(typed: str, name: str) -> bool:
    return typed.strip().lower() == name.lower()
