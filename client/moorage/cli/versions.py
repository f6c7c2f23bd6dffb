"""A server that is newer than this command line."""

from importlib.metadata import version

from packaging.version import InvalidVersion, Version

from moorage.cli.output import say
from moorage.sdk.client import Client


def warn_if_newer(client: Client) -> None:
    theirs, ours = client.accounts.server().version, version("moorage")
    if is_newer(theirs, ours):
        say(f"The server has Moorage {theirs}, and this command is {ours}. Upgrade it to use what is new.", "yellow")


def is_newer(theirs: str, ours: str) -> bool:
    """Nobody is asked to install a pre-release."""
    try:
        return Version(Version(theirs).public) > Version(ours) and not Version(theirs).is_prerelease
    except InvalidVersion:
        return False
