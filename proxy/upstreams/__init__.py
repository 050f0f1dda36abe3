"""Whom we send to: which upstream a path addresses, the headers that pass, and the connections."""
