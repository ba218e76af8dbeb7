"""What `inspect` finds out about a table, and how it prints that. `preview` uses the two `uneven_` files too."""
