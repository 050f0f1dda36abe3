"""A simulated company for `meterhouse demo`: its workloads, their history, and live calls."""
