"""Timing helpers. They use only the standard library, so that the peers' environment can import them."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# ru_maxrss counts bytes on macOS and kilobytes on Linux.
MEGABYTE = 1e6 if sys.platform == "darwin" else 1e3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str = ""


def run_process(*command: object) -> Cost:
    """Run a program to completion. Its standard error is shown only if it fails.

    A child's peak memory starts at its parent's, so a small intermediate process measures it. Bytecode caching is
    enabled, as after `pip install`: without it every import takes about three times as long.
    """
    arguments = list(map(str, command))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    result = subprocess.run([sys.executable, __file__, *arguments], capture_output=True, text=True, env=environment)
    if result.returncode:
        raise ChildProcessError(f"{' '.join(arguments)[:300]} failed:\n{result.stderr[-3000:]}")
    return Cost(*json.loads(result.stdout))


def run_cli(*arguments: object) -> Cost:
    return run_process(sys.executable, "-m", "keras_ovary", *arguments)


def measure_cpu_seconds(function: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The minimum CPU time of `function`, which depends less on system load than wall time does, and its result."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        result = function()
        seconds.append(time.process_time() - started)
    return min(seconds), result


def measure_cost_since(started: float, cpu_before: float = 0, who: int = resource.RUSAGE_SELF) -> Cost:
    usage = resource.getrusage(who)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime - cpu_before, usage.ru_maxrss / MEGABYTE)


if __name__ == "__main__":
    start = time.perf_counter()
    child = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, text=True)
    print(json.dumps(measure_cost_since(start, who=resource.RUSAGE_CHILDREN)._replace(output=child.stdout)))
    sys.exit(child.returncode)
