"""All that is kept, put together: a journal, the ledger, and the store that they feed."""
