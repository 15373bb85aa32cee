"""A quick side-by-side timing, for reports."""

import time
from collections.abc import Sequence

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.runtime.session import Session


def median_ms(sessions: Sequence[Session], feed: Feed, seconds: float = 1.5) -> list[float]:
    """Each session's median time. They run turn by turn, and each round is scaled to the usual one's pace."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 8 or (len(rounds) < 200 and time.perf_counter() < deadline):
        rounds.append([])
        for session in sessions:
            start = time.perf_counter()
            session.run(feed)
            rounds[-1].append(1000 * (time.perf_counter() - start))
    times = np.array(rounds[1:])
    pace = times.sum(axis=1, keepdims=True)
    return np.median(times / pace * np.median(pace), axis=0).tolist()
