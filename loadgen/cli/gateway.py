"""`loadgen gateway`."""

from loadgen.cli import shared


def gateway(profile: shared.ProfilePath) -> None:
    """Keep a profile's gateway up between runs, until Ctrl-C. Runs find it by themselves."""
    from loadgen.gateway.config import load_settings_file
    from loadgen.gateway.daemon import serve

    loaded = load_settings_file(profile)
    if not loaded.profile.dependencies:
        raise loaded.document.error((), "has no `dependencies` for a gateway to serve; add some")

    def announce() -> None:
        for name, dependency in loaded.profile.dependencies.items():
            print(loaded.secrets.mask(f"{name} listens on {dependency.listen}"))
        if (processes := loaded.profile.generator.gateway_processes) > 1:
            print(f"{processes} processes share the connections.")
        for warning in loaded.source.warnings:
            print(loaded.secrets.mask(f"Warning: {warning}"))
        print("Between runs nothing is recorded or injected. Press Ctrl-C to stop.", flush=True)

    serve(loaded, announce)
