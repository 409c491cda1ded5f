"""Mutation testing for evals: which cases would pass however the target is broken."""
