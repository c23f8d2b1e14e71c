"""Runs the tasks of a profile. `loadgen run` uses this file, and plain Locust can too:

locust -f locustfiles/profile_tasks.py --headless --loadgen-profile profiles/smoke.yaml

That runs the profile's stages. Add `-u 50 -r 10 -t 2m`, or `--loadgen-rate 20 -t 2m`, to set
the load yourself, or leave out `--headless` for the web UI.
"""

from loadgen.swarm import ProfileUser


class Agent(ProfileUser):
    pass
