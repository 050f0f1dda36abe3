"""State that must survive a crash, in the data folder. Only this package touches SQLite.

An *opening* is the record that a call would have if the process died now. It is written before the
call is sent, and *settling* swaps it for the real record, which then waits in the *journal* for the
shipper.
"""
