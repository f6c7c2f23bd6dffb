"""`offer`."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click

from moorage.api.offers.v1 import offers_pb2 as pb
from moorage.cli import flags, offer_tables, options
from moorage.cli.output import print_json, progress, say
from moorage.wire.page_tokens import MAX_PAGE_SIZE

DEFAULT_OFFERS = 50
GROUPINGS = ("gpu", "backend", "region", "count")
CAPABILITIES = {
    name.removeprefix("CAPABILITY_").lower().replace("_", "-"): number
    for name, number in pb.Capability.items()
    if number
}
# By name, since the client imports no service.
FOLDER_SEARCH = "moorage_offers.standalone:FolderOffers"


def _groupings(ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> set[str]:
    words = {word.strip().lower() for value in values for word in value.split(",")}
    if not words <= set(GROUPINGS):
        raise click.BadParameter(f"must be some of {', '.join(GROUPINGS)}, with commas between.")
    if "region" in words and "backend" not in words:
        raise click.BadParameter("needs backend as well as region, since each backend names its own regions.")
    return words


def _blocks(ctx: click.Context, parameter: click.Parameter, value: str | None) -> dict[str, Any]:
    if value in (None, "auto"):
        return {"auto_blocks": True} if value else {}
    return {"blocks": click.IntRange(1, 1 << 20)(cast("Any", value), parameter, ctx)}


@click.command()
@flags.for_machines
@click.option("--gpu-total-memory", metavar="RANGE", help="The memory of all GPUs together.")
@click.option("--compute-capability", metavar="VERSION", help="The least CUDA compute capability.")
@click.option("--needs", multiple=True, type=click.Choice(CAPABILITIES), help="What the backend must be able to do.")
@click.option("--blocks", metavar="N|auto", callback=_blocks, help="Only machines that divide into such blocks.")
@click.option(
    "--group-by",
    multiple=True,
    metavar="gpu,backend,region,count",
    callback=_groupings,
    help="Sum up by GPU, and by any of the others.",
)
@click.option(
    "--max-offers", type=click.IntRange(1), metavar="N", help="How many to show.  [default: 50, or every group]"
)
@click.option(
    "--catalog", type=click.Path(path_type=Path), metavar="DIR", help="Read gpuhunt's CSV files here, without a server."
)
@click.option("-v", "--verbose", is_flag=True, help="Say what ruled out the other offers.")
@flags.refused("--fleet", "offers are machines to rent, and `moorage fleet` lists existing hosts")
@flags.refused("--reuse", "offers are machines to rent, and `moorage fleet` lists existing hosts", is_flag=True)
@flags.refused("--unallocated", "offers are whole machines", is_flag=True)
@flags.refused("--full-offers", "offers are always shown whole", is_flag=True)
@options.as_json
@options.project
def offer(
    group_by: set[str],
    max_offers: int | None,
    catalog: Path | None,
    verbose: bool,
    as_json: bool,
    project: str | None,
    **given: Any,
) -> None:
    """Find the cheapest machines to rent. It needs no cloud account."""
    wanted = _filter_of(given)
    source: Any = pkgutil.resolve_name(FOLDER_SEARCH)(catalog, wanted) if catalog else options.connect(project)
    splits = [pb.GroupBy.Value(f"GROUP_BY_{word.upper()}") for word in sorted(group_by - {"gpu"})]
    with progress(quiet_without_terminal=True) as show:
        show("Fetching prices")
        if group_by:
            found = _gather(source.list_gpus, pb.ListGpusRequest(filter=wanted, group_by=splits), "gpus", max_offers)
        else:
            found = _gather(
                source.list_offers, pb.ListOffersRequest(filter=wanted), "offers", max_offers or DEFAULT_OFFERS
            )
    if as_json:
        print_json(found)
    elif group_by:
        offer_tables.show_gpus(found, splits, verbose)
    else:
        offer_tables.show_offers(found, verbose)
    sys.exit(int(not any(source.HasField("price_time") for source in found.sources)))


def _filter_of(given: dict[str, Any]) -> pb.OfferFilter:
    from moorage.config import to_parts
    from moorage.config.advice import advice_on
    from moorage.config.profiles import find_profile
    from moorage.config.resources import Gpu

    details = {"total_memory": given["gpu_total_memory"], "compute_capability": given["compute_capability"]}
    if any(details.values()):
        try:
            given["gpu"] = {**(Gpu.long_form(given["gpu"]) if given["gpu"] else {}), **details}
        except ValueError as error:
            raise click.BadParameter(f"{error}.", param_hint="--gpu") from None
    choices = flags.choices_of(given)
    keys = choices.keys
    for _, phrase in advice_on(keys):
        say(f"warning: --gpu {phrase}.", "yellow")
    if choices.use_profile and (found := find_profile(choices.profile, Path.cwd())):
        inherited = found.profile.model_fields_set & to_parts.VENUE_KEYS - keys.model_fields_set
        keys = keys.model_copy(update={key: getattr(found.profile, key) for key in inherited})
    return pb.OfferFilter(
        resources=to_parts.resources_message(keys.resources),
        venue=to_parts.venue_message(keys),
        capabilities=[CAPABILITIES[name] for name in given["needs"]],
        **given["blocks"],
    )


def _gather(search: Callable[[Any], Any], request: Any, field: str, limit: int | None) -> Any:
    """As many pages as it takes, as one reply."""
    request.page_size = min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
    found = search(request)
    rows = getattr(found, field)
    while found.next_page_token and len(rows) != limit:
        request.page_token, request.page_size = (
            found.next_page_token,
            min(limit - len(rows) if limit else MAX_PAGE_SIZE, MAX_PAGE_SIZE),
        )
        page = search(request)
        rows.extend(getattr(page, field))
        found.next_page_token = page.next_page_token
    return found
