"""Grades stored runs again, with no call of a target."""
