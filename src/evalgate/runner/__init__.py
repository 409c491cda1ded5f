"""Cases in, graded runs out. Knows no database and no terminal."""
