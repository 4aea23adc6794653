"""The bounded buffer between two threads."""

from collections import deque
from collections.abc import Callable, Iterator
from threading import Condition
from typing import Generic, TypeVar

T = TypeVar("T")


class Ring(Generic[T]):
    """First in, first out. When it is full, a live ring drops its oldest item, and any other makes `put` wait."""

    def __init__(self, capacity: int, *, live: bool = False, on_drop: Callable[[T], object] | None = None) -> None:
        self.capacity = capacity
        self.live = live
        self.dropped = 0
        self.closed = False
        self._on_drop = on_drop
        self._items: deque[T] = deque()
        self._changed = Condition()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T) -> bool:
        """Add an item. False means that the ring is closed, and the item was not taken."""
        with self._changed:
            if not self.live:
                self._changed.wait_for(lambda: self.closed or len(self) < self.capacity)
            if self.closed:
                return False
            if len(self) == self.capacity:
                oldest = self._items.popleft()
                self.dropped += 1
                if self._on_drop:
                    self._on_drop(oldest)
            self._items.append(item)
            self._changed.notify_all()
            return True

    def get(self, timeout_seconds: float | None = None) -> T | None:
        """The oldest item. None means that the time ran out, or that the ring is `finished`."""
        with self._changed:
            self._changed.wait_for(lambda: self.closed or self._items, timeout_seconds)
            if not self._items:
                return None
            self._changed.notify_all()
            return self._items.popleft()

    def close(self, *, discard: bool = False) -> None:
        """Refuse new items and wake every waiting thread. What is held can still be read, unless it is discarded."""
        with self._changed:
            self.closed = True
            if discard:
                self._items.clear()
            self._changed.notify_all()

    @property
    def finished(self) -> bool:
        return self.closed and not self._items

    def __iter__(self) -> Iterator[T]:
        while (item := self.get()) is not None:
            yield item
