"""The bytes that BLOB and video columns point to, straight from the files of a table."""
