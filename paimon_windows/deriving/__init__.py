"""`materialize` and `derive`: both read frames in order, compute a value for each, and store it beside them.

They are in `small_frames.py` and `derived_values.py`, and share these:

    parts.py      which parts of episodes this rank has to compute, and the ids of their rows
    reading.py    their frames, a portion at a time, decoded ahead by a dataset's own columns
    readers.py    the threads or processes that do that
    running.py    the loop, which gives each portion to the computation in the caller's thread
    drafts.py     a part's values on their way into files
    committer.py  finishes those files and commits them, in the background

`overwriting.py` says how ranks that never talk to each other replace a column.
"""
