"""Times two systems in turns, and prints their medians and the ratio."""

from __future__ import annotations

import statistics
import time
from typing import Any, Callable

Step = Callable[[], Any]


def race(case: str, systems: dict[str, Step], wait: Step = lambda: None, repeats: int = 5, turns: int = 30) -> None:
    times: dict[str, list[float]] = {name: [] for name in systems}
    for _ in range(turns):
        for name, step in systems.items():
            step()
            wait()
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            wait()
            times[name].append((time.perf_counter() - start) / repeats * 1e6)
    medians = {name: statistics.median(taken) for name, taken in times.items()}
    ours, peer = medians.values()
    print(f"{case:<44}", *(f"{name} {us:8.1f} µs " for name, us in medians.items()), f"{peer / ours:.1f}x")
