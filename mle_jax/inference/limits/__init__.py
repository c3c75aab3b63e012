"""CLs upper limits on the size of a signal (Read, 2002)."""
