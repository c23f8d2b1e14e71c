"""Records to figures: success, latency, storms, cost, verdict and comparison."""
