"""Drawing with matplotlib, which is imported only here."""
