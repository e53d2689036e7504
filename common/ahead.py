"""Work in background threads, for NumPy calls that are long enough to let go of the interpreter."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Generator[Result, None, None]:
    """`map`, with the next results made in the background. The items are made in the caller's thread."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def computed_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Generator[Result, None, None]:
    """For linear algebra. BLAS's own threads spin while they wait, and would take the cores from these."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield from ahead(work, items, threads)
