"""Newton's method: its step rule, its loop, and the test of the point where it ends."""
