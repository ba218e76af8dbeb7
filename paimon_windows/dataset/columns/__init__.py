"""The kinds of column. Each is told which rows to read, and reads them into one array."""
