"""Cases from CSV, TSV, JSON, JSON Lines, YAML, Excel and Parquet files."""

from evalgate.definitions.casefiles.load import load_cases
from evalgate.definitions.casefiles.rows import read_rows

__all__ = ["load_cases", "read_rows"]
