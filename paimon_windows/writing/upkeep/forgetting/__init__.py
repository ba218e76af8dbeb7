"""Removes what deleted episodes have left. `compact` takes it out of the latest versions, and `expire` frees the rest.

- Numbers and text: `edits/empty_rows.py`, whenever a file of rows is written again.
- Pictures, stored frames and videos: `side_files.py`, with `videos.py` and `digests.py`.
- A bag's topics: `topics.py`. Instructions and subtasks: `texts.py`. The other companions: `listings.py`.
- `keepers.py` tells `expire` which tags still keep something, and which of the companions' tags it may take away.

Each step finds its work in the table itself, so the next `compact` goes on where one was killed.
"""
