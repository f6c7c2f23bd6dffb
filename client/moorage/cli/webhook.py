"""`webhook` and its commands."""

import sys

import click

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.ledger.v1.webhooks_pb2 import ListWebhooksResponse, Webhook
from moorage.cli import describe, options
from moorage.cli.output import Cell, Styled, print_json, print_table, say
from moorage.sdk.webhooks import OCCASIONS


@options.listing_group
def webhook() -> None:
    """Tell Slack or your own program of runs' ends, preemptions, budgets and leaks."""


@webhook.command("list")
@options.as_json
@options.project
def list_webhooks(as_json: bool, project: str | None) -> None:
    """List every webhook, and how its latest message fared."""
    webhooks = list(options.connect(project).webhooks)
    if as_json:
        print_json(ListWebhooksResponse(webhooks=webhooks))
    elif webhooks:
        print_table(map(_row, webhooks), ("NAME", "TO", "ON", "PENDING", "LAST TRY"))
    else:
        say("No webhooks. `moorage webhook set NAME URL` makes one.")


@webhook.command("set")
@click.argument("name")
@click.argument("url", default="", required=False)
@click.option(
    "--on", "occasions", multiple=True, type=click.Choice(OCCASIONS), help="What it is told of.  [default: all]"
)
@click.option("--new-secret", is_flag=True, help="Replace the secret that signs its messages.")
@options.project
def set_webhook(name: str, url: str, occasions: tuple[str, ...], new_secret: bool, project: str | None) -> None:
    """Make a webhook and print its secret, or change parts of one.

    With `-` as the URL, that is read from stdin, and so stays out of your shell's history.
    """
    if url == "-" and not (url := sys.stdin.buffer.readline().decode(errors="replace").strip()):
        raise click.UsageError("There is no URL on stdin.")
    webhooks = options.connect(project).webhooks
    is_new = all(each.name != name for each in webhooks)
    secret = webhooks.new_secret() if is_new or new_secret else ""
    webhooks.set(name, url, secret=secret, occasions=occasions)
    say(f"{'Made' if is_new else 'Changed'} the webhook `{name}`. `moorage webhook test {name}` sends it a message.")
    if secret:
        say("This secret signs its messages, and is not shown again:")
        click.echo(secret)


@webhook.command("test")
@click.argument("name")
@options.as_json
@options.project
def send_test(name: str, as_json: bool, project: str | None) -> None:
    """Send a test message. Exits with 1 unless it is delivered."""
    result = options.connect(project).webhooks.test(name)
    if as_json:
        print_json(result)
    elif result.delivered:
        say(f"Delivered. {result.message}.")
    else:
        say(f"Not delivered. {result.message}.", "red")
    click.get_current_context().exit(0 if result.delivered else 1)


@webhook.command("delete")
@click.argument("name")
@options.yes
@options.project
def delete_webhook(name: str, yes: bool, project: str | None) -> None:
    """Remove a webhook, with the messages that wait for it."""
    if not yes:
        options.confirm(f"Remove the webhook `{name}`?")
    options.connect(project).webhooks.delete(name)
    say(f"Removed the webhook `{name}`.")


def _row(each: Webhook) -> list[Cell]:
    last, occasions = each.last_result, ", ".join(map(Occasion.Enum.Name, each.occasions))
    fate = f"{describe.local_time(last.time)}  {last.message}" if each.HasField("last_result") else ""
    return [each.name, each.origin, occasions, str(each.pending), Styled(fate, "" if last.delivered else "red")]
