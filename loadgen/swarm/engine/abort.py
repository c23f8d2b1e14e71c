"""Ends the users of an aborted run, without cutting short what tidies up after their tasks."""

import time
from collections.abc import Mapping, Sequence

import gevent
from gevent.pool import Group

from loadgen.targets.core.context import Job, Shared
from loadgen.targets.task import MAKING_S, TIDYING_S


def abort_users(
    shared: Shared, groups: Sequence[Group], jobs: Mapping[gevent.Greenlet, Job]
) -> None:
    """Interrupt every greenlet once its job's patience is over, and wait for all to end.

    A job that is spared sees `shared.aborted`, and ends by itself.
    """

    def interrupt(greenlet: gevent.Greenlet, patience_s: float) -> None:
        # Asked at the last moment, as the job may have moved on since the abort.
        if (jobs[greenlet].patience_s if greenlet in jobs else 0.0) == patience_s:
            greenlet.throw()

    began_s, is_first, shared.aborted = time.monotonic(), not shared.aborted, True
    for patience_s, until_s in ((0.0, MAKING_S), (MAKING_S, TIDYING_S)):
        if is_first:
            for greenlet in dict.fromkeys(greenlet for group in groups for greenlet in group):
                gevent.get_hub().loop.run_callback(interrupt, greenlet, patience_s)
        for group in groups:
            group.join(max(began_s + until_s - time.monotonic(), 0))
    for group in groups:
        group.kill()
