"""What was spent, kept in ClickHouse.

A *record* is one request's row. The *shipper* moves records from a journal to the *store* in
*batches*. A *spend line* is one attempt of a record, and *rollups* are spend lines summed by
quarter of an hour. Nothing here knows of HTTP requests or of SQLite.
"""
