"""Reading the user's arrays, tables, files and streams as columns."""
