"""An *alert* is raised once, and has a *delivery* for each *receiver* (a webhook) that wants it."""
