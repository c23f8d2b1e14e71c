"""Reads a profile for the gateway, which needs only its settings and secrets.

The files that the profile names are left alone. So the gateway runs none of the user's Python
checks, and holds no data or traces in memory.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from loadgen.profile.files.document import Document
from loadgen.profile.load import Loaded, Source, load, read_source, secrets_of
from loadgen.profile.models.profile import Profile
from loadgen.profile.references import mistakes


def load_settings(source: Source) -> Loaded:
    """Load a profile without its functions, data and traces. Raises BadInput."""
    document = Document(source.name, source.text, os.environ)
    with suppress(ValidationError):
        profile = Profile.model_validate(document.data)
        if not list(mistakes(profile)):
            return Loaded(source, profile, secrets_of(document, os.environ), document, {}, {}, {})
    return load(source)  # raises BadInput with each mistake's line, before it opens any file


def load_settings_file(path: Path) -> Loaded:
    return load_settings(read_source(path))
