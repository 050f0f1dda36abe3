"""The /meterhouse/ routes. `api` knows nothing of HTTP, so commands can use it with no server."""
