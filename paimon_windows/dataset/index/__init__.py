"""Which rows a dataset selects, in which order, and what an epoch holds of them.

indexer.py           outlines a table's splits, and counts rows through them
cached_outlines.py   reads each split once for a node, and keeps its outline in the cache
selecting.py         from the outline of the keys to the frames of the selected episodes
spans.py             which rows pass a filter, and what a column holds
epochs.py            from those frames to the windows, and how often each comes
member_index.py      all of that for one member
"""
