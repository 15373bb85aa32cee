"""A quick side-by-side timing, for reports."""

import statistics
import time
from collections.abc import Sequence

from p2o_opt.data.samples import Feed
from p2o_opt.runtime.session import Session


def median_ms(sessions: Sequence[Session], feed: Feed, seconds: float = 1.5) -> list[float]:
    """Each session's median time. They run turn by turn, so that the machine's noise falls on all alike."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 6 or (len(rounds) < 200 and time.perf_counter() < deadline):
        rounds.append([])
        for session in sessions:
            start = time.perf_counter()
            session.run(feed)
            rounds[-1].append(1000 * (time.perf_counter() - start))
    return [statistics.median(times[1:]) for times in zip(*rounds, strict=True)]
