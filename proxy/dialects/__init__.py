"""Wire formats: bytes in, facts out, and no I/O.

An *endpoint* is what a method and a path mean. Its *dialect* gives the request's *ask* (model,
stream, user) and its prompt's *parts*, and makes a *reading*, which follows the answer. A stream is
cut into *frames* that add up to exactly its bytes. Nothing here raises on malformed input: the
provider is the judge of that.
"""
