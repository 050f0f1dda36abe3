"""`meterhouse run`. A *run* is one command's calls, which the base URL that it is given marks."""
