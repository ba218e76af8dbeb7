"""The ordered scan: a table's rows as Arrow with its nulls, in bounded memory, without the cache and without torch.

    splits.py      stream_split: the one way to read rows. The cache's blocks are cut from it too
    episodes.py    Selection: by episode, with filters, lookups and streams. For export and view
    files.py       TableFiles: by file group, with the deleted rows. For labels, deletions, compaction and totals

Both walks skip files by the episodes that the manifests note for them. A row's id leads from the first to the second.
"""
