"""The limits that the gateway enforces on an agent's calls. `table.py` lists them."""
