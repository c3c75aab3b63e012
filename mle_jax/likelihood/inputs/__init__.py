"""From the user's functions and data to checked rows and traced summands."""
