import threading
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossdec.server.service import BATCH, SHORT, Batcher, Job, Queue


def run_together(*jobs):
    """Queue the jobs while the only thread is busy."""
    queue, queued = Queue(1), threading.Event()
    queue.put(Job(lambda _: [queued.wait(60)], [""]))
    for job in jobs:
        queue.put(job)
    queued.set()
    wait([job.results for job in jobs], 60)


@given(st.lists(st.tuples(st.integers(0, 1), st.lists(st.integers(0, BATCH // 3), min_size=1, max_size=2))))
def test_waiting_jobs_share_as_few_batches_as_fit_and_get_their_own_results(asked):
    batches = []

    def work(kind):
        return lambda texts: batches.append((kind, texts)) or [(kind, text) for text in texts]

    works = [work(0), work(1)]
    jobs = [Job(works[kind], [f"{row}" + "x" * n for n in sizes]) for row, (kind, sizes) in enumerate(asked)]
    run_together(*jobs)
    for job, (kind, _) in zip(jobs, asked, strict=True):
        assert job.results.result(0) == [(kind, text) for text in job.texts]
    for kind in (0, 1):
        sizes = [sum(len(text) + 1 for text in texts) for own, texts in batches if own == kind]
        assert all(size <= BATCH for size in sizes)
        assert all(first + second > BATCH for first, second in pairwise(sizes))


def test_a_failure_stays_with_its_own_request():
    def work(texts):
        return [int(text) for text in texts]

    run_together(*(jobs := [Job(work, [text]) for text in ("1", "x", "3")]))
    assert [jobs[0].results.result(0), jobs[2].results.result(0)] == [[1], [3]]
    with pytest.raises(ValueError, match="x"):
        jobs[1].results.result(0)


def test_the_job_of_a_client_that_has_gone_is_not_run():
    batches = []
    work = lambda texts: batches.append(texts) or texts  # noqa: E731
    jobs = [Job(work, [text]) for text in "abc"]
    jobs[0].gone.set()
    run_together(*jobs)
    assert batches == [["b", "c"]]
    assert jobs[0].results.done()


def test_a_long_request_goes_in_turns_and_holds_up_no_short_one():
    batcher, started, released, sizes = Batcher(1), threading.Event(), threading.Event(), []

    def slow(texts):
        started.set()
        assert released.wait(60)
        sizes.append(len(texts))
        return texts

    texts = [f"{number:0{SHORT - 1}}" for number in range(20)]
    with ThreadPoolExecutor() as pool:
        long = pool.submit(batcher.run, slow, texts, threading.Event())
        assert started.wait(60)
        assert batcher.run(lambda texts: texts, ["short"], threading.Event()) == ["short"]
        released.set()
        assert long.result() == texts
    assert sizes == [8, 8, 4]
