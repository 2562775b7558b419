"""The work that the store lacks, cut into tasks by what it is seen to cost."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise

from simkit.running.tasks import Outcome, Piece, Task, aligned
from simkit.running.wanted_fits import Need
from simkit.simulation import plan
from simkit.store.fits import FILE_ROWS, FitStore, gaps

_MOST_PIECES = 256


class Backlog:
    """Pieces still to be done. Costs differ a millionfold between studies, so they are learnt as it goes."""

    def __init__(self, needs: Iterable[Need], store: FitStore) -> None:
        self.fits: deque[Piece] = deque()
        self.truths: deque[Piece] = deque()
        self._sizes: dict[int, float] = {}  # rows in a data set, by scenario
        self._costs: dict[Hashable, tuple[float, float]] = {}  # recent seconds and work, by kind
        self._timings: dict[Hashable, float] = {}  # seconds a replicate, by scenario and pairs
        # Scenarios or methods may share a key, which is then computed once.
        covered: dict[str, list] = defaultdict(list, {key: list(spans) for key, spans in store.spans.items()})
        known = set(store.truths)
        for need in needs:
            self.fits += _missing_fits(need, covered)
            unknown = {key: pair for pair, key in need.truths.items() if key not in known}
            if unknown:
                known.update(unknown)
                self.truths.append(
                    Piece(need.scenario, {pair: key for key, pair in unknown.items()}, is_truth=True)
                )

    def __bool__(self) -> bool:
        return bool(self.fits or self.truths)

    def rows(self) -> int:
        return sum((piece.stop - piece.start) * len(piece.keys) for piece in self.fits)

    def seconds(self, enough: float) -> float:
        """Estimate the time left for one worker, or as much of it as passes `enough`."""
        seconds = 0.0
        for piece in chain(self.truths, self.fits):
            seconds += (piece.stop - piece.start) * (self._seconds_each(piece) or 0)
            if seconds > enough:
                break
        return seconds

    def take(self, seconds: float, queue: deque[Piece] | None = None) -> Task:
        """Cut a task of about this long. Small scenarios share one, and so share a file."""
        queue = queue or self.truths or self.fits
        pieces: list[Piece] = []
        time_left, rows_left = seconds, FILE_ROWS
        while queue and time_left > 0 and rows_left > 0 and len(pieces) < _MOST_PIECES:
            piece = queue.popleft()
            piece.seconds, piece.timed = self._seconds_each(piece), _identity(piece) in self._timings
            affordable = min(rows_left / len(piece.keys), time_left / (piece.seconds or 1e-9))
            count = piece.stop - piece.start
            if count > 1.1 * affordable + 1:
                if pieces and count * (piece.seconds or 0) < seconds and count * len(piece.keys) < FILE_ROWS:
                    queue.appendleft(piece)  # the next task can have it whole
                    break
                stop = aligned(piece.scenario, piece.start, piece.start + int(affordable) + 1)
                queue.appendleft(replace(piece, start=stop, pilot=None))
                piece.stop, time_left = stop, 0
            pieces.append(piece)
            time_left -= count * (piece.seconds or 0)
            rows_left -= count * len(piece.keys)
        return Task(pieces, seconds)

    def settle(self, task: Task, outcome: Outcome) -> int:
        """Learn from a task's timings, take back what it left undone, and count the rows or truths made."""
        rows, undone = 0, []
        for piece, (count, seconds) in zip(task.pieces, outcome.done, strict=False):
            rows += 1 if piece.is_truth else count * len(piece.keys)
            if seconds:
                self._timings[_identity(piece)] = seconds
                for kind in (kind_of(piece), piece.is_truth):
                    spent, work = self._costs.get(kind, (0.0, 0.0))
                    self._costs[kind] = 0.8 * spent + count * seconds, 0.8 * work + count * self._work(piece)
            if piece.start + count < piece.stop:
                undone.append(replace(piece, start=piece.start + count, pilot=None))
        for piece in reversed([*undone, *task.pieces[len(outcome.done) :]]):
            queue = self.truths if piece.is_truth else self.fits
            if (
                queue
                and _identity(queue[0]) == _identity(piece)
                and queue[0].start == piece.stop
                and not queue[0].pilot
            ):
                piece.stop = queue.popleft().stop
            queue.appendleft(piece)
        return rows

    def _seconds_each(self, piece: Piece) -> float | None:
        if (timing := self._timings.get(_identity(piece))) is not None:
            return timing
        cost = self._costs.get(kind_of(piece)) or self._costs.get(piece.is_truth)
        return cost[0] / cost[1] * self._work(piece) if cost else None

    def _work(self, piece: Piece) -> float:
        if piece.is_truth:
            return 1
        if id(piece.scenario) not in self._sizes:
            self._sizes[id(piece.scenario)] = plan.rows_per_replicate(piece.scenario)
        # A fit's fixed cost is worth some dozens of rows.
        return (self._sizes[id(piece.scenario)] + 50) * len(piece.keys)


def kind_of(piece: Piece) -> Hashable:
    """Pieces of one kind run the same kernels."""
    return piece.is_truth, tuple(piece.keys)


def _identity(piece: Piece) -> Hashable:
    return id(piece.scenario), kind_of(piece)


def _missing_fits(need: Need, covered: dict[str, list]) -> Iterator[Piece]:
    """Group a scenario's gaps, so that pairs that lack the same replicates share their data sets."""
    lacking = {}
    for pair, key in need.fits.items():
        lacking[pair] = gaps(covered[key], need.start, need.stop)
        covered[key] += lacking[pair]
    ends = sorted({end for ranges in lacking.values() for gap in ranges for end in gap})
    for start, stop in pairwise(ends):
        keys = {pair: need.fits[pair] for pair, ranges in lacking.items() if _holds(ranges, start)}
        if keys:
            yield Piece(need.scenario, keys, start, stop)


def _holds(ranges: list[tuple[int, int]], replicate: int) -> bool:
    place = bisect_right(ranges, replicate, key=lambda each: each[0])
    return place > 0 and replicate < ranges[place - 1][1]
