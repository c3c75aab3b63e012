"""Changes to a traced program that make it faster or safer, and keep what it computes."""
