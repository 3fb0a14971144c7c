"""A lane's part in each pass over repeated data."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator


def pass_spans(span: tuple[int, int], times: int, skip: int) -> Iterator[tuple[int, tuple[int, int], int]]:
    """Spread a span of `times` passes over all of them: (pass, its span, rows to skip) from row `skip` on.

    Pass `p` gets (start + p) // times to (stop + p) // times. These add up to the span's size, and the spans of all
    lanes tile each pass.
    """
    start, stop = span

    def rows_before(number: int) -> int:
        low, high = (number * (edge // times) + max(0, number - times + edge % times) for edge in span)
        return high - low

    while skip < stop - start:
        number = bisect_right(range(times), skip, key=rows_before) - 1
        yield number, ((start + number) // times, (stop + number) // times), skip - rows_before(number)
        skip = rows_before(number + 1)
