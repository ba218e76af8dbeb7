"""Which episodes a table has had, so that an append adds none of them twice.

episode_digest.py   what is kept of an episode, also after it was deleted
hashing.py          makes that from the episode as it comes in, before any reshaping
ledger.py           stores it with the commit that adds the episode
recovery.py         makes it from the rows, for episodes that earlier releases and other programs have added
matching.py         finds an incoming episode among those of a table
"""
