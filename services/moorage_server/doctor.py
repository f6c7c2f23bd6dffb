"""`moorage doctor`."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from moorage.cli.output import printable
from moorage.errors import MoorageError
from moorage.home import home
from moorage.sdk.servers import EMBEDDED, Servers, find_profile
from moorage_server.backup_commands import config_option, database_option
from moorage_server.checks.findings import Finding, Level, Report, problem, run, warning
from moorage_server.layout import Layout
from moorage_server.pid_files import PidFile

if TYPE_CHECKING:
    from moorage.config.server import Settings

COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.PROBLEM: "red"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@database_option
@config_option
def doctor(as_json: bool, **flags: Any) -> None:
    """Check an installation, and say what to do about each finding. It exits with 1 if there is a problem.

    Of a remote server it checks what the API shows. It starts no server, and changes nothing.
    """
    found = []
    for check, finding in _report(Layout(home()), flags):
        found.append({"check": check, **finding._asdict()})
        if not as_json:
            _show(check, finding)
    is_well = all(each["level"] != Level.PROBLEM for each in found)
    if as_json:
        click.echo(json.dumps({"ok": is_well, "findings": found}, indent=2))
    sys.exit(int(not is_well))


def _report(layout: Layout, flags: Mapping[str, Any]) -> Report:
    from moorage_server.checks import over_api

    is_remote = (os.environ.get("MOORAGE_SERVER") or Servers.read().default) != EMBEDDED
    if not is_remote or any(value is not None for value in flags.values()):
        yield from _this_machine(layout, flags, is_remote=is_remote)
    if is_remote or _is_up(layout):
        try:
            profile = find_profile(None, None, None, autostart=False, notify=lambda _: None)
        except MoorageError as error:
            yield "access", problem(str(error), "Then run `moorage doctor` again.")
        else:
            yield from over_api.report(profile)


def _this_machine(layout: Layout, flags: Mapping[str, Any], *, is_remote: bool) -> Report:
    from moorage_server import stores
    from moorage_server.checks import on_disk
    from moorage_server.settings import read_settings

    last, usable = stores.last_settings(layout), list["Settings"]()

    def settings() -> Iterator[Finding]:
        doubts: list[str] = []
        usable.append(wanted := read_settings(layout, flags, doubts.append))
        yield from (warning(text, "Mend that line.") for text in doubts)
        if last and (changed := [key for key, value in wanted if value != getattr(last, key)]):
            if _is_up(layout):
                message = f"The server runs with another `{'`, `'.join(changed)}` than the settings have now."
                yield warning(message, "`moorage down` and `moorage up` apply them. Jobs go on.")
            elif "database" in changed:
                message = "The server last ran with another `database`."
                yield warning(message, "Changing it moves no data: `moorage backup` and `restore` do.")

    yield from run("settings", settings, "Mend them, or the server cannot start.", "They are valid.")
    in_use = last if last and _is_up(layout) and flags["database"] is None else next(iter(usable), last)
    if in_use is None:
        return
    if not any(layout.keys.glob("*.key")) and not any(layout.databases.glob("*.db")):
        advice = "`moorage up` makes one, and `moorage login` chooses a remote server."
        yield "server", warning(f"{layout.home} has no installation.", advice)
        return
    yield from on_disk.report(layout, in_use)
    if not (is_remote or _is_up(layout)):
        yield "server", _why_not_asked(layout, is_led=on_disk.is_led(layout, in_use))


def _is_up(layout: Layout) -> bool:
    return PidFile(layout.pid_file("server")).is_held()


def _why_not_asked(layout: Layout, *, is_led: bool) -> Finding:
    if layout.pid_file("server").exists():
        return problem("The server has ended without `moorage down`.", f"See {layout.logs}, and run `moorage up`.")
    if is_led:
        return warning("Services use the database, but not from `moorage up`.", "Set MOORAGE_SERVER to check them too.")
    return warning("The server is not running, so hosts and clouds are not checked.", "`moorage up` starts it.")


def _show(check: str, finding: Finding) -> None:
    lines = [*finding.message.splitlines(), *[finding.advice] * bool(finding.advice)]
    lead = f"{finding.level:<9}{check:<14}"
    click.echo(click.style(lead, fg=COLOURS[finding.level]) + f"\n{' ' * len(lead)}".join(map(printable, lines)))
