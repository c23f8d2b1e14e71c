"""`loadgen sandbox`."""

from enum import StrEnum
from typing import Annotated

import typer


class PolicyName(StrEnum):
    BUDGETED = "budgeted"
    BLIND = "blind"


def sandbox(
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65533, help="The agent's; the model and tools take the next two. 0: any."
        ),
    ] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    policy: Annotated[
        PolicyName, typer.Option(help="How the agent retries.")
    ] = PolicyName.BUDGETED,
    slots: Annotated[int, typer.Option(min=1, help="Requests the model serves at once.")] = 24,
    error_rate: Annotated[
        float, typer.Option(min=0, max=1, help="The share of model requests that fail.")
    ] = 0,
    slip_rate: Annotated[
        float, typer.Option(min=0, max=1, help="The share of replies that miscopy a value.")
    ] = 0,
    window: Annotated[
        int | None, typer.Option(min=0, help="Tokens of earlier turns that the agent remembers.")
    ] = None,
    trust: Annotated[
        bool, typer.Option(help="Believe a lookup's first reply, or read until two agree.")
    ] = True,
    guess: Annotated[
        bool, typer.Option("--guess", help="Make up a missing id, and do not ask for it.")
    ] = False,
    model_url: Annotated[
        str | None, typer.Option(help="Where the agent finds its model, such as a gateway.")
    ] = None,
    tools_url: Annotated[str | None, typer.Option(help="Where the agent finds its tools.")] = None,
    seed: Annotated[int, typer.Option(help="For errors, slips and latencies.")] = 0,
    child: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Serve a simulated agent, model and tools until Ctrl-C."""
    from loadgen.profile.models.dependencies import SimulatedModel
    from loadgen.sandbox.habits import Habits
    from loadgen.sandbox.serve import Addresses, Settings, serve

    def announce(addresses: Addresses) -> None:
        print(
            f"agent  {addresses.agent}/chat\nmodel  {addresses.model}/v1\ntools  {addresses.tools}"
        )
        print("All of it is simulated. Press Ctrl-C to stop.", flush=True)

    settings = Settings(
        host=host,
        agent_port=port,
        model_port=port and port + 1,
        tools_port=port and port + 2,
        model=SimulatedModel(slots=slots, error_rate=error_rate, slip_rate=slip_rate),
        seed=seed,
        policy=policy.value,
        habits=Habits(window, trusts=trust, guesses=guess),
        model_url=model_url,
        tools_url=tools_url,
    )
    serve(settings, announce, until_stdin_closes=child)
