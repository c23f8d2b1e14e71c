"""`loadgen init`."""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.errors import BadInput


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path(),
) -> None:
    """Write starter profiles, locustfiles and example agents. A file that exists is left alone."""
    from loadgen.runs.shipped import shipped

    for kind in ("profiles", "locustfiles", "examples"):
        for source in sorted(path for path in shipped(kind).iterdir() if path.is_file()):
            path = folder / kind / source.name
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                kept = path.exists()
                if not kept:
                    path.write_bytes(source.read_bytes())
            except OSError as error:
                raise BadInput(
                    f"{path}: cannot be written ({error.strerror}); choose another DIR"
                ) from None
            print(f"{'kept ' if kept else 'wrote'} {path}")
    smoke = folder / "profiles" / "smoke.yaml"
    print(f"\nTry them: start `loadgen sandbox`, then run `loadgen check {smoke}`.")
    print("For your own agent, change `target` and `tasks` in that file.")
