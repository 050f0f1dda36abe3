"""Where money is wasted. It is told from counts and keyed hashes, and no prompt is kept.

A *turn* is what is remembered of an answered request, to compare its conversation's next with. A
*finding* goes in a record. Each dollar of a record is in one finding at most.
"""
