"""Budgets and rate limits on the shared ledger. Valkey decides, and memory only caches."""
