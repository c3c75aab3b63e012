"""Reading the text of a formula."""
