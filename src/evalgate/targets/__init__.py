"""What is tested, and how one run of it is traced."""
