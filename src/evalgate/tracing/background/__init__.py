"""Ties to its case each tool call that is made on another thread, task or process."""
