"""What the tests run the proxy against: a fake provider, and real processes of everything else."""
