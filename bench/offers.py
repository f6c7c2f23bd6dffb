"""Searches through the gateway, beside gpuhunt's own query on the same rows in this process.

CATALOG names a folder of gpuhunt's CSV files. Without it the rows are made up.
"""

import csv
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gpuhunt
from gpuhunt._internal import catalog as published
from gpuhunt._internal import storage

from bench.figures import Figure, Figures, at_least, timed_ms
from bench.rig import Rig, resident_mib
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.offers.v1.offers_pb2 import ListGpusRequest, ListOffersRequest
from tests.support import prices

TARGET = 20
GROWTH = 10
FIFTY = {"cpu": {"count": {"min": 2}}, "memory": {"min": 8}}
SEARCHES = {
    "the 50 cheapest": (
        ListOffersRequest(filter={"resources": FIFTY}, page_size=50),
        {"min_cpu": 2, "min_memory": 8},
    ),
    "those with 24 GB of GPU or more": (
        ListOffersRequest(filter={"resources": {"gpu": {"memory": {"min": 24}}}}, page_size=50),
        {"min_gpu_count": 1, "min_gpu_memory": 24},
    ),
    "every GPU, by backend": (
        ListGpusRequest(group_by=["GROUP_BY_BACKEND"], page_size=1000),
        {"min_gpu_count": 1},
    ),
}


def offers(rig: Rig) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        folder = _enlarged(Path(os.environ.get("CATALOG") or _made_up(Path(scratch, "made-up"))), Path(scratch, "1"), 1)
        rows, theirs = _measure_gpuhunt(folder)
        yield Figure("Rows that both search", f"{rows:,}")
        with rig.installation() as moorage:
            empty = resident_mib(moorage.pid("server"))
        ours, memory, _ = _measure(rig, folder)
        larger, more_memory, stall = _measure(rig, _enlarged(folder, Path(scratch, "10"), GROWTH))
    for name in SEARCHES:
        times = f"{ours[name]:.1f} ms, gpuhunt {theirs[name]:.0f}; {larger[name]:.1f} with ten times the rows"
        yield at_least(f"Offers: {name}", theirs[name] / ours[name], TARGET, "times gpuhunt", times)
    added = f"{memory - empty:.0f}, {more_memory - empty:.0f}"
    yield Figure("MiB that prices add to the server, then at ten times", added)
    yield Figure("Listing runs while ten times the rows are refreshed", stall)


def _measure(rig: Rig, folder: Path) -> tuple[dict[str, float], float, str]:
    """The searches' times, the server's memory, and how other calls fared while it read the folder."""
    with rig.installation(catalog=str(folder)) as moorage:
        client, wanted, delays = moorage.client, len(list(folder.iterdir())), []
        while len(client.plan(RunSpec(commands=["true"]), max_offers=1).offers.sources) < wanted:
            delays += [_median_ms(lambda: list(client.runs()), 1, pause=0.005) for _ in range(100)]
        times = {}
        for name, (request, _) in SEARCHES.items():
            search = client.list_gpus if isinstance(request, ListGpusRequest) else client.list_offers
            times[name] = _median_ms(partial(search, request), 200)
        stall = f"median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms" if delays else "not seen"
        return times, resident_mib(moorage.pid("server")), stall


def _median_ms(call: Callable[[], object], samples: int, pause: float = 0) -> float:
    times = []
    for _ in range(samples):
        time.sleep(pause)
        times.append(timed_ms(call))
    return statistics.median(times)


def _measure_gpuhunt(folder: Path) -> tuple[int, dict[str, float]]:
    """Loaded beforehand. It would ask a live provider's API, so those rows are left to Moorage alone."""
    peer = gpuhunt.Catalog(auto_reload=False)
    peer.loaded_at = time.monotonic()
    for path in (path for path in folder.iterdir() if path.stem in published.OFFLINE_PROVIDERS):
        with path.open(newline="") as file:
            peer.catalog[path.stem] = published.ProviderCatalog("", list(storage.load(file, provider=path.stem)))
    query = partial(peer.query, provider=list(peer.catalog))
    times = {name: _median_ms(partial(query, **keys), 7) for name, (_, keys) in SEARCHES.items()}
    return sum(len(each.items) for each in peer.catalog.values()), times


def _made_up(folder: Path) -> Path:
    regions = [f"region-{number}" for number in range(50)]
    return prices.write_folder(
        folder, **{name: prices.generated(name, 1000, regions, 0.03) for name in ("aws", "azure")}
    )


def _enlarged(source: Path, folder: Path, copies: int) -> Path:
    """Each copy has other machines' names and other prices, so that none folds into another."""
    folder.mkdir()
    for path in source.glob("*.csv"):
        with path.open(newline="") as original, (folder / path.name).open("w", newline="") as larger:
            rows = csv.DictReader(original)
            writer = csv.DictWriter(larger, rows.fieldnames)
            writer.writeheader()
            for row in rows:
                for copy in range(copies):
                    price = float(row["price"]) * (1 + copy / 100)
                    writer.writerow({**row, "instance_name": row["instance_name"] + "x" * copy, "price": price})
    return folder
