"""Recordings of dependencies: what `loadgen record` writes, and how `replay:` answers from it.

Other tools call such a file a cassette. There are no sockets or clocks here.
"""
