"""How often each 95% interval misses the truth, and each 5% test rejects a true null."""
