"""A recorded episode that is staged, and that nobody has committed."""

import pickle
import tempfile

from paimon_windows.writing.appends.staging import Before
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.outbox import known_tables
from paimon_windows.writing.outbox.ended_takes import EndedTake
from paimon_windows.writing.outbox.fitting import fitted_layout
from paimon_windows.writing.outbox.take_staging import stage_takes
from paimon_windows.writing.outbox.trays import Tray
from tests.support.episodes import add, writer_for


def staged_take(table, take, options=None):
    """It has been through pickle."""
    destination = Destination.of(table, None, options)
    with tempfile.TemporaryDirectory() as outbox:
        tray = Tray.of(destination, outbox)
        with writer_for(table, has_video=False, storage_options=options, outbox=outbox, commit_every=2) as writer:
            add(writer, take, has_video=False)
            ended = EndedTake.load(tray.folder_of(*tray.waiting()))
            opened, known = known_tables.look(destination, tray)
            staged = stage_takes([ended], fitted_layout(ended, known), Before(destination, opened))
            tray.remove(tray.waiting())
    return pickle.loads(pickle.dumps(staged))
