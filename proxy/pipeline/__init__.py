"""The life of a request. `handler` runs the *stages*, one file each, on one *context*.

A *call* is one attempt on a target, while it is under way. Any stage may raise a `Failure`, and
every outcome reaches `settle`.
"""
