"""`--resume`: what an invocation leaves behind, and how a later one carries it on."""
