"""Finds the command, runs it, and turns failures into messages."""

import atexit
import gc
import os
import pkgutil
import re
import sys
from typing import Any

import click

from moorage.errors import MoorageError

INTERRUPTED = 130
OBJECTS_PER_COLLECTION = 50_000

# Each is imported only when it is used, which keeps every command quick to start.
COMMANDS = {
    "apply": "moorage.cli.apply:apply",
    "ps": "moorage.cli.inspect:ps",
    "get": "moorage.cli.inspect:get",
    "why": "moorage.cli.inspect:why",
    "queue": "moorage.cli.queue:queue",
    "members": "moorage.cli.sweep:members",
    "logs": "moorage.cli.logs:logs",
    "attach": "moorage.cli.reach:attach",
    "exec": "moorage.cli.reach:execute",
    "cp": "moorage.cli.reach:cp",
    "ssh-config": "moorage.cli.reach:ssh_config",
    "tunnel": "moorage.cli.reach:tunnel",
    "update": "moorage.cli.queue:update",
    "hold": "moorage.cli.queue:hold",
    "release": "moorage.cli.queue:release",
    "requeue": "moorage.cli.queue:requeue",
    "rerun": "moorage.cli.sweep:rerun",
    "stats": "moorage.cli.service:stats",
    "metrics": "moorage.cli.metrics:metrics",
    "cost": "moorage.cli.cost:cost",
    "limit": "moorage.cli.limit:limit",
    "event": "moorage.cli.event:event",
    "webhook": "moorage.cli.webhook:webhook",
    "rollback": "moorage.cli.service:rollback",
    "wait": "moorage.cli.control:wait",
    "stop": "moorage.cli.control:stop",
    "delete": "moorage.cli.control:delete",
    "offer": "moorage.cli.offer:offer",
    "validate": "moorage.cli.files:validate",
    "schema": "moorage.cli.files:schema",
    "init": "moorage.cli.files:init",
    "fleet": "moorage.cli.fleet:fleet",
    "volume": "moorage.cli.volume:volume",
    "gateway": "moorage.cli.gateway:gateway",
    "backend": "moorage.cli.backend:backend",
    "sweep": "moorage.cli.backend:sweep",
    "agent": "moorage_server.host_commands:agent",
    "console": "moorage.cli.console:console",
    "up": "moorage_server.commands:up",
    "down": "moorage_server.commands:down",
    "serve": "moorage_server.serve_command:serve",
    "make-keys": "moorage_server.install_commands:make_keys",
    "migrate": "moorage_server.install_commands:migrate",
    "backup": "moorage_server.backup_commands:backup",
    "restore": "moorage_server.backup_commands:restore",
    "doctor": "moorage_server.doctor:doctor",
    "strangers": "moorage.cli.strangers:strangers",
    "login": "moorage.cli.login:login",
    "logout": "moorage.cli.login:logout",
    "project": "moorage.cli.project:project",
    "user": "moorage.cli.user:user",
    "token": "moorage.cli.token:token",
    "secret": "moorage.cli.secret:secret",
    "recover": "moorage_server.recovery:recover",
    "rotate-key": "moorage_server.key_commands:rotate_key",
    "completion": "moorage.cli.setup:completion",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MoorageError as error:
            from moorage.cli.output import say

            say(re.sub(r"(?m)^spec\.", "", str(error)), "red")  # a request's field, which no file or flag has
            if error.reason in ("TOKEN_REVOKED", "TOKEN_EXPIRED"):
                say("`moorage login SERVER` takes a new one. On the server's own machine, `moorage recover` makes one.")
            ctx.exit(1)
        except BrokenPipeError:
            raise  # click ends the command quietly
        except OSError as error:
            click.secho(f"{error.strerror or error}{f': {error.filename}' * bool(error.filename)}.", fg="red", err=True)
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would fail again
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo(err=True)
            ctx.exit(INTERRUPTED)


@click.group("moorage", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="moorage")
def cli() -> None:
    """Run tasks, services and dev environments on your own GPUs, or on the cheapest ones to rent.

    Start with `moorage apply -f FILE`.
    """


def main() -> None:
    # gRPC reads these when it loads. Nothing here uses it after a fork, and it would log each one.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Looking for garbage among what is imported, and again at the exit, would take a quarter of a command's time.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if any("\ud800" <= char <= "\udfff" for argument in sys.argv[1:] for char in argument):
        sys.exit("An argument is not valid UTF-8.")
    cli(prog_name="moorage")
