"""What the fork server of `write_chaos` imports. It does each kind of work once, so that no actor imports anything."""

import gc
import tempfile
import threading

from tests.support import write_chaos
from tests.support.derived_chaos import derive, materialize
from tests.support.outbox_chaos import write

with tempfile.TemporaryDirectory() as scratch:
    given = f"{scratch}/robots.db/arm", {"storage_options": None}, lambda answer: None
    write(*given, [0, 1], scratch, 1, True)
    write_chaos.label(*given, [{"episode_index": 0} | {name: make(1) for name, make in write_chaos.LABELS.items()}])
    derive(*given, 0, 1), materialize(*given)
    write_chaos.delete(*given, [1]), write_chaos.upkeep(*given), write_chaos.pin(*given, "run")
for thread in threading.enumerate():
    if thread.name.startswith("paimon-windows"):
        thread.join()
gc.collect(), gc.freeze()
