"""The first call in a fresh process, to the printed table. `make first_calls` runs it."""
