"""One pass over a stream, for several consumers that each need every item."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from typing import TypeVar

T = TypeVar("T")
MAX_QUEUE_SIZE = 4


def fan_out(items: Iterable[T], *consumers: Callable[[Iterable[T]], None]) -> None:
    """The consumers run in threads behind bounded queues, so that few items are in memory. No item may be None."""
    queues: list[Queue[T | None]] = [Queue(MAX_QUEUE_SIZE) for _ in consumers]

    def consume_queue(consumer: Callable[[Iterable[T]], None], queue: Queue[T | None]) -> None:
        stream = iter(queue.get, None)
        try:
            consumer(stream)
        finally:
            deque(stream, maxlen=0)  # Drain the queue, so that an early exit cannot block the producer.

    with ThreadPoolExecutor(len(consumers)) as pool:
        results = pool.map(consume_queue, consumers, queues)
        try:
            for item in items:
                for queue in queues:
                    queue.put(item)
        finally:
            for queue in queues:
                queue.put(None)
        list(results)
