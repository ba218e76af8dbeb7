"""One resume harness for every feature, and a job of several ranks played in one process."""

import json
import multiprocessing
import threading
from contextlib import contextmanager
from itertools import islice

import psutil

from tests.support.reference import plain, samples_of


def run(loader, epochs):
    """Each batch of the remaining epochs, with the state after it, as the README's loop sees them."""
    for epoch in range(loader.epoch, epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            yield plain(batch), json.loads(json.dumps(loader.state_dict()))


def assert_resumes(make, make_again=None, between=lambda: None, epochs=2, every=1):
    """A resume from every step gives the rest of the unbroken run, with the same states."""
    loader = make()
    start, unbroken = loader.state_dict(), list(run(loader, epochs))
    assert len(unbroken) == epochs * len(loader)
    between()
    for done, state in list(enumerate([start, *(state for _, state in unbroken)]))[::every]:
        resumed = (make_again or make)()
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert list(run(resumed, epochs)) == unbroken[done:]


def job(make, world_size, state=None, steps=None):
    """The global batches of one pass on `world_size` ranks, and the state after them."""
    loaders = [make(rank=rank, world_size=world_size) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    by_step = list(zip(*[list(islice(loader, steps)) for loader in loaders], strict=True))
    assert all(len({len(batch["is_filler"]) for batch in step}) == 1 for step in by_step)
    states = [loader.state_dict() for loader in loaders]
    assert states == states[:1] * world_size
    return [samples_of(step) for step in by_step], states[0]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:  # another thread has collected it
        return False


@contextmanager
def leaves_nothing_behind():
    def children():
        helpers = ("resource_tracker", "torch_shm_manager")  # Python's and torch's own, one for each process
        alive = [child for child in psutil.Process().children() if is_alive(child)]
        return {child.pid for child in alive if not any(name in " ".join(child.cmdline()) for name in helpers)}

    threads, processes = set(threading.enumerate()), children()
    yield
    assert set(threading.enumerate()) <= threads
    assert children() <= processes
    assert not multiprocessing.active_children()
