"""The data that every layer passes, and the rules that all of it follows."""
