"""Offers and GPUs as tables, with what a reader must know about them."""

from collections.abc import Collection, Sequence

from moorage.api.offers.v1 import offers_pb2 as pb
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.cli import describe
from moorage.cli.output import print_table, say
from moorage.units import count_of, dollars, format_gb

REGIONS_NAMED = 3


def show_offers(found: pb.ListOffersResponse, verbose: bool, *, err: bool = False, outlook: str = "") -> None:
    if found.offers:
        header = ("BACKEND", "REGION", "TYPE", "CPU", "MEMORY", "GPU", "PRICE", "NOTES")
        print_table(map(_offer_row, found.offers), header, err=err)
        shown = f"{len(found.offers):,} of " if len(found.offers) < found.total else ""
        extent = f"{shown}{count_of(found.total, 'offer')}, up to {dollars(found.max_price)} an hour"
        say(f"{extent}. {outlook or _renting(found.offers)}")
    _show_context(found, verbose)


def show_gpus(found: pb.ListGpusResponse, group_by: Collection[int], verbose: bool) -> None:
    if found.gpus:
        regions = ("REGIONS",) if pb.GroupBy.GROUP_BY_BACKEND in group_by else ()
        header = ("GPU", "MEMORY", "COUNT", "PRICE PER GPU", "TERMS", "BACKENDS", *regions, "NOTES")
        print_table(map(_gpu_row, found.gpus), header)
        shown = f"{len(found.gpus):,} of " if len(found.gpus) < found.total else ""
        say(f"{shown}{count_of(found.total, 'row')}. Prices are for an hour. {_renting(found.gpus)}")
    _show_context(found, verbose)


def _show_context(found: pb.ListOffersResponse | pb.ListGpusResponse, verbose: bool) -> None:
    priced = [source for source in found.sources if source.HasField("price_time")]
    if priced and not found.total:
        say("No offer matches.", "yellow")
    if found.ruled_out and (verbose or not found.total):
        say(f"Ruled out: {', '.join(f'{each.count:,} by `{each.constraint}`' for each in found.ruled_out)}.")
    if priced:
        oldest = min(priced, key=lambda source: source.price_time.seconds)
        which = f"The oldest prices, of {oldest.backend}," if len(priced) > 1 else "Prices"
        say(f"{which} are from {describe.ago(oldest.price_time)}.")
    problems: dict[tuple[bool, str], list[str]] = {}
    for source in (source for source in found.sources if source.problem):
        problems.setdefault((source.HasField("price_time"), source.problem), []).append(source.backend)
    for (has_prices, problem), backends in problems.items():
        say(f"{'Could not refresh' if has_prices else 'No prices for'} {', '.join(backends)}. {problem}.", "yellow")


def _renting(rows: Sequence[pb.Offer] | Sequence[pb.GpuGroup]) -> str:
    if any(row.provisionable for row in rows):
        return "Moorage can rent those marked `provisionable`."
    return "Moorage cannot rent any of these."


def _offer_row(offer: pb.Offer) -> tuple[str, ...]:
    gpu = offer.gpu
    notes = [
        *["spot"] * offer.spot,
        *_unavailable([offer.availability]),
        *["provisionable"] * offer.provisionable,
        *[count_of(offer.blocks, "block")] * bool(offer.blocks),
        *[f"{format_gb(offer.disk)} disk"] * offer.HasField("disk"),
        *offer.flags,
    ]
    return (
        offer.backend,
        offer.region,
        offer.instance_type,
        f"{offer.cpus}{' arm' * (offer.arch == 'arm')}",
        format_gb(offer.memory),
        f"{gpu.count} x {gpu.name} {format_gb(gpu.memory)}" if gpu.count else "",
        dollars(offer.price),
        ", ".join(notes),
    )


def _gpu_row(group: pb.GpuGroup) -> tuple[str, ...]:
    prices = dict.fromkeys(map(dollars, (group.min_price, group.max_price)))
    regions = count_of(len(group.regions), "region") if len(group.regions) > REGIONS_NAMED else "; ".join(group.regions)
    return (
        group.name,
        format_gb(group.memory),
        describe.bounds(group.count),
        "..".join(prices),
        ", ".join(["on-demand"] * group.on_demand + ["spot"] * group.spot),
        ", ".join(group.backends),
        *[regions] * bool(group.regions),
        ", ".join(_unavailable(group.availability) + ["provisionable"] * group.provisionable),
    )


def _unavailable(availabilities: Collection[Availability.Enum.ValueType]) -> list[str]:
    names = [Availability.Enum.Name(each).replace("_", " ") for each in availabilities]
    return [] if Availability.available in availabilities else names
