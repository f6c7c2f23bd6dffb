"""`validate`, `schema` and `init`. None needs a server."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from moorage.cli import flags
from moorage.cli.output import printable, say

if TYPE_CHECKING:
    from moorage.config.reader import Reading


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, type=click.Path(allow_dash=True))
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each file.")
def validate(files: tuple[str, ...], as_json: bool) -> None:
    """Check configurations, profiles or server settings. Exits with 1 if any is bad.

    What is valid and would be refused by `apply` is a warning.
    """
    from moorage.config.loading import default_file
    from moorage.config.problems import ConfigError

    all_good = True
    for file in files or [str(default_file(Path()))]:
        reading = _read(file)
        all_good &= not reading.errors
        if as_json:
            click.echo(json.dumps(_report(reading)))
            continue
        for warning in reading.warnings:
            click.secho(printable(warning.in_file(file, "warning: ")), fg="yellow")
        verdict = str(ConfigError(file, reading.errors)) if reading.errors else f"{file}: ok"
        click.secho(printable(verdict), fg="red" if reading.errors else None)
    sys.exit(int(not all_good))


@click.command()
@click.argument("kind", type=click.Choice(("configuration", "profiles", "server")), default="configuration")
def schema(kind: str) -> None:
    """Print a JSON Schema for editors."""
    from moorage.config.json_schema import schema_of
    from moorage.config.placement import Profiles
    from moorage.config.server import Settings

    model = Profiles if kind == "profiles" else Settings
    click.echo(json.dumps(schema_of(None if kind == "configuration" else model), indent=2))


@click.command()
@flags.for_repos
@click.option("--remove", is_flag=True, help="Undo it.")
def init(remove: bool, **given: Any) -> None:
    """Send a repository with files that name none.

    It holds for this folder and those below it. The repository is this folder, unless -P names another.
    """
    from moorage.config import initialized
    from moorage.sdk.git import without_credentials

    folder = Path.cwd()
    if remove:
        if any(given.values()):
            raise click.UsageError("--remove takes no other flag.")
        was_tied = initialized.remember(folder, None)
        say(f"{folder} no longer has a repository." if was_tied else f"`moorage init` was not run in {folder}.")
        return
    (repo,) = flags.keys_of({**given, "repo": given["repo"] or "."}).repos
    initialized.remember(folder, repo)
    say(f"Files in {folder} that have no `repos` now get {repo.local_path or without_credentials(repo.url or '')}.")


def _read(file: str) -> "Reading":
    from moorage.config import loading, reader

    reading = reader.read_stdin(file) if file == "-" else reader.read(file)
    reading.warnings = sorted(
        [*reading.warnings, *loading.foresee(reading, Path(file).absolute().parent)], key=lambda each: each.line
    )
    return reading


def _report(reading: "Reading") -> dict[str, Any]:
    configs = (
        [] if reading.errors else [each.model.model_dump(mode="json", exclude_unset=True) for each in reading.documents]
    )
    return {
        "file": reading.file,
        "ok": not reading.errors,
        "errors": [problem._asdict() for problem in reading.errors],
        "warnings": [problem._asdict() for problem in reading.warnings],
        "config": next(iter(configs), None),
        **({"documents": configs} if len(configs) > 1 else {}),
    }
