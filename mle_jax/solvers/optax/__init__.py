"""Running the user's optax optimizer, and Newton's method as one."""
