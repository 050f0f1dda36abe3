"""The server, its configuration and the command line.

A *caller* sends to us, and we send to an *upstream*. A *target* is an upstream and a model, and a
*dialect* is a wire format. Each request ends by being *settled* as one *record*, which waits in the
*journal* until it is in ClickHouse. `pipeline.handler` is the place to start reading.
"""
