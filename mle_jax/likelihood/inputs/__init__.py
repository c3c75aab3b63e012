"""Reading the user's functions and data into checked rows and traced summands."""
