"""Every module here that has a list `WORKLOADS` is a suite. The smallest one:

def sort(trial: Trial) -> Rows:  # runs in a fresh process
    numbers = list(range(trial.size, 0, -1))
    with trial.timed():
        numbers.sort()
    trial.figures["largest"] = numbers[-1]  # a further column
    return [{"least": numbers[0]}]  # refused unless it is what the scenario expects

def scenario(size: int) -> Scenario:  # with an Api, it is served at trial.url
    return Scenario(expected=[{"least": 1}])

WORKLOADS = [Workload("sort", "sorts a list", 10**6, scenario, [Contender("list", sort)])]
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from benchmarks.workload import Workload


@cache
def suites() -> dict[str, list[Workload]]:
    modules = {found.name: import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)}
    return {name: module.WORKLOADS for name, module in modules.items() if hasattr(module, "WORKLOADS")}
