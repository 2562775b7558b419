"""The fits and truths that the store lacks, and their division into tasks."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

from simkit.running.tasks import Outcome, Piece, Task, aligned
from simkit.running.wanted_fits import Need
from simkit.store.fits import FILE_ROWS, FitStore, gaps

_MOST_PIECES = 256


class MissingFits:
    """Pieces still to be done. Size alone divides them, since a task hands back what it has no time for."""

    def __init__(self, needs: Iterable[Need], store: FitStore) -> None:
        self.fits: deque[Piece] = deque()
        self.truths: deque[Piece] = deque()
        # Scenarios or methods may share a key, which is then computed once.
        covered: dict[str, list] = defaultdict(list, {key: list(spans) for key, spans in store.spans.items()})
        known = set(store.truths)
        for need in needs:
            self.fits += _missing_fits(need, covered)
            if unknown := {key: pair for pair, key in need.truths.items() if key not in known}:
                known.update(unknown)
                self.truths.append(
                    Piece(need.scenario, {pair: key for key, pair in unknown.items()}, is_truth=True)
                )

    def __bool__(self) -> bool:
        return bool(self.fits or self.truths)

    def rows(self) -> int:
        return sum((piece.stop - piece.start) * len(piece.keys) for piece in self.fits)

    def work(self) -> float:
        return sum((piece.stop - piece.start) * piece.work for piece in chain(self.truths, self.fits))

    def take(self, work: float) -> list[Piece]:
        """Cut off about so much work, or less if one file would not hold it."""
        queue, pieces, rows = self.truths or self.fits, list[Piece](), FILE_ROWS
        while queue and work > 0 and rows > 0 and len(pieces) < _MOST_PIECES:
            piece = queue.popleft()
            room = int(min(rows / len(piece.keys), work / piece.work)) + 1
            is_long = piece.stop - piece.start > 1.1 * room
            if is_long and (stop := aligned(piece.scenario, piece.start, piece.start + room)) < piece.stop:
                queue.appendleft(replace(piece, start=stop, pilot=None))
                return [*pieces, replace(piece, stop=stop)]
            pieces.append(piece)
            work -= (piece.stop - piece.start) * piece.work
            rows -= (piece.stop - piece.start) * len(piece.keys)
        return pieces

    def put_back(self, task: Task, outcome: Outcome) -> None:
        undone = list(task.pieces[outcome.reached :])
        if outcome.rest:
            start, speed = outcome.rest
            undone.insert(0, replace(task.pieces[outcome.reached - 1], start=start, pilot=None, speed=speed))
        for piece in reversed(undone):
            queue = self.truths if piece.is_truth else self.fits
            after = queue[0] if queue else None
            if after and after.keys == piece.keys and after.start == piece.stop and not after.pilot:
                piece.stop = queue.popleft().stop
            queue.appendleft(piece)


def _missing_fits(need: Need, covered: dict[str, list]) -> Iterator[Piece]:
    """Group a scenario's gaps, so that pairs that lack the same replicates share their data sets."""
    lacking = {}
    for pair, key in need.fits.items():
        lacking[pair] = gaps(covered[key], need.start, need.stop)
        covered[key] += lacking[pair]
    ends = sorted({end for ranges in lacking.values() for gap in ranges for end in gap})
    for start, stop in pairwise(ends):
        if keys := {pair: need.fits[pair] for pair, ranges in lacking.items() if _holds(ranges, start)}:
            yield Piece(need.scenario, keys, start, stop)


def _holds(ranges: list[tuple[int, int]], replicate: int) -> bool:
    place = bisect_right(ranges, replicate, key=lambda each: each[0])
    return place > 0 and replicate < ranges[place - 1][1]
