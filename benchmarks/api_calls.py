"""Call the Python API functions that wide.py passes as JSON, and print the cost of each call."""

import json
import sys
import time
from contextlib import redirect_stdout
from typing import Any

from timing import Cost, measure_cost_since

import keras_ovary as ko


def measure_call(function_name: str, arguments: list[Any], options: dict[str, Any]) -> Cost:
    started, cpu_before = time.perf_counter(), time.process_time()
    with redirect_stdout(sys.stderr):
        getattr(ko, function_name)(*arguments, **options)
    return measure_cost_since(started, cpu_before)


if __name__ == "__main__":
    print(json.dumps([measure_call(*call) for call in json.loads(sys.argv[1])]))
