"""The form in which a case is added, edited, accepted or captured."""
