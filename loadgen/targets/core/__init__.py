"""What every kind of target uses to make a call: requests, retries and faults."""
