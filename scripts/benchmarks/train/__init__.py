"""The whole job: policies that train on three cameras, from a table several times the size of the cache."""
