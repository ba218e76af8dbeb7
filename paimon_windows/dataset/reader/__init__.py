"""The window reader: from the numbers of windows to a batch, for one dataset or a mixture.

    reader.py            `Reader.read` divides a step's windows among the members
    window_reader.py     a member's windows become rows and pad masks, and each column reads those rows
    batch.py             what comes of that

A *member* is one table, or data in memory, at one version. A dataset has one, and a mixture several.

    opening.py           builds a member, as `table_member.py` or `memory_member.py` says
    member.py            holds its parts: the index (`../index/`), the window reader, and the next two
    member_columns.py    its columns (`../columns/`)
    member_cache.py      what it fetches ahead and keeps in the cache
    mixture_*.py         each member's share of an epoch, whether they make one batch, and the making of it
"""
