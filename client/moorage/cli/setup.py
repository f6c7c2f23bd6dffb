"""`completion`."""

import click
from click.shell_completion import get_completion_class

from moorage.cli.main import cli


@click.command()
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish")))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    Add `eval "$(moorage completion bash)"` to ~/.bashrc, or the same for zsh to ~/.zshrc. For fish, save the script
    as ~/.config/fish/completions/moorage.fish.
    """
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(cli, {}, "moorage", "_MOORAGE_COMPLETE").source())
