"""Who may call, and how much: keys, budgets and rate limits.

A *rule* is a budget or a limit. It applies where its `match` fits a request's *facts*, and keeps
a tally for each *subject*, which is a value of its `per`. A budget's tally for one subject in one
*window* is a *counter*, and a *hold* is money set aside on counters while a call runs.
"""
