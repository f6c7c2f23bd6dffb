import io
from collections import Counter, defaultdict

import gpuhunt
import pytest
from gpuhunt._internal import storage
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.offers.v1.offers_pb2 import ListGpusRequest, ListOffersRequest, OfferFilter
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.errors import InvalidArgument
from moorage.wire.backends import backend_named
from moorage_offers import snapshots
from moorage_offers.catalog import Catalog
from moorage_offers.grouping import list_gpus
from moorage_offers.matching import list_offers
from moorage_offers.scope import Mark, Scope
from moorage_offers.standalone import FolderOffers
from tests.support import prices

TEXTS = {provider: prices.generated(provider, 40) for provider in prices.LOCATIONS}
ITEMS = [item for provider, text in TEXTS.items() for item in storage.load(io.StringIO(text), provider=provider)]


def catalog_of(folder, **files):
    paths = prices.write_folder(folder, **files).glob("*.csv")
    return Catalog([snapshots.of_csv(backend_named(path.stem), path) for path in sorted(paths)])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return catalog_of(tmp_path_factory.mktemp("prices"), **TEXTS)


@pytest.fixture
def small(tmp_path):
    return catalog_of(tmp_path)


def search(catalog, scope=None, **wanted):
    request = ListOffersRequest(filter=OfferFilter(**wanted), page_size=1000)
    return list_offers(catalog, request, scope or Scope(catalog.places.backends.values))


def names(found):
    return [(offer.instance_type, offer.price) for offer in found.offers]


def bounds(*values):
    ends = st.fixed_dictionaries({}, optional={"min": st.sampled_from(values), "max": st.sampled_from(values)})
    return ends.filter(lambda pair: pair and pair.get("min", 0) <= pair.get("max", max(values)))


def some_of(**strategies):
    return st.fixed_dictionaries({}, optional=strategies)


GPU = some_of(
    vendor=st.sampled_from(["nvidia", "amd", "google"]),
    names=st.lists(st.sampled_from(["a100", "H100", "l4", "MI300x", "V6E-8", "Unheard"]), min_size=1, max_size=4),
    count=bounds(0, 1, 2, 8),
    memory=bounds(16, 24, 80, 192),
    total_memory=bounds(24, 80, 320),
    compute_capability=st.sampled_from([{"major": 7, "minor": 5}, {"major": 8, "minor": 9}]),
)
FILTERS = some_of(
    resources=some_of(
        cpu=some_of(arch=st.sampled_from(["x86", "arm"]), count=bounds(1, 4, 32)),
        memory=bounds(1, 16, 256),
        disk=bounds(50, 100, 500),
        gpu=GPU,
    ),
    venue=some_of(spot_policy=st.sampled_from([1, 2, 3]), max_price=st.sampled_from([0.06, 1, 10])),
).map(lambda keys: OfferFilter(**keys))


def gpuhunt_matches(wanted):
    resources, gpu, venue = wanted.resources, wanted.resources.gpu, wanted.venue
    ranges = {"cpu": resources.cpu.count, "memory": resources.memory, "disk_size": resources.disk}
    ranges |= {"gpu_count": gpu.count, "gpu_memory": gpu.memory, "total_gpu_memory": gpu.total_memory}
    query = gpuhunt.QueryFilter(
        cpu_arch=resources.cpu.arch or None,
        gpu_vendor=gpu.vendor or None,
        gpu_name=list(gpu.names) or None,
        spot={1: False, 2: True}.get(venue.spot_policy),
        max_price=venue.max_price or None,
        **{f"{end.name}_{key}": value for key, pair in ranges.items() for end, value in pair.ListFields()},
    )
    if resources.HasField("gpu") and not gpu.count.HasField("min"):  # no count means one or more, and `..8` from none
        query.min_gpu_count = 0 if gpu.HasField("count") else 1
    if gpu.HasField("compute_capability"):
        query.min_compute_capability = gpu.compute_capability.major, gpu.compute_capability.minor
    return [item for item in ITEMS if gpuhunt.matches(item, query)]


@settings(max_examples=400)
@given(FILTERS)
def test_the_offers_are_those_that_gpuhunt_matches(large, wanted):
    found = search(large, resources=wanted.resources, venue=wanted.venue)
    ours = Counter(
        (offer.backend, offer.instance_type, place, offer.spot, offer.price)
        for offer in found.offers
        for place in offer.zones or [offer.region]
    )
    assert ours == Counter(
        (backend_named(item.provider), item.instance_name, item.location, item.spot, item.price)
        for item in gpuhunt_matches(wanted)
    )
    amounts = [offer.price for offer in found.offers]
    assert (amounts, found.total, found.max_price) == (sorted(amounts), len(amounts), max(amounts, default=0))
    assert found.total + sum(each.count for each in found.ruled_out) == len(large.rows.prices)


@given(FILTERS, st.sampled_from([(), ("backend",), ("count",), ("backend", "region"), ("backend", "region", "count")]))
def test_every_grouping_sums_up_exactly_the_matching_offers(large, wanted, splits):
    groups = defaultdict(list)
    for offer in search(large, resources=wanted.resources, venue=wanted.venue).offers:
        parts = {"backend": offer.backend, "region": offer.region, "count": offer.gpu.count}
        if offer.gpu.count:
            groups[offer.gpu.vendor, offer.gpu.name, offer.gpu.memory, *map(parts.get, splits)].append(offer)
    expected = [
        (
            min(offer.price / offer.gpu.count for offer in offers),
            max(offer.price / offer.gpu.count for offer in offers),
            *key[:3],
            min(offer.gpu.count for offer in offers),
            max(offer.gpu.count for offer in offers),
            {offer.spot for offer in offers},
            sorted({offer.backend for offer in offers}),
            sorted({offer.region for offer in offers if "backend" in splits}),
        )
        for key, offers in groups.items()
    ]
    request = ListGpusRequest(filter=wanted, group_by=[f"GROUP_BY_{each.upper()}" for each in splits], page_size=1000)
    rows = [
        (
            *(row.min_price, row.max_price, row.vendor, row.name, row.memory, row.count.min, row.count.max),
            {kind for kind, present in ((True, row.spot), (False, row.on_demand)) if present},
            *(list(row.backends), list(row.regions)),
        )
        for row in list_gpus(large, request, Scope(large.places.backends.values)).gpus
    ]
    assert sorted(rows, key=repr) == sorted(expected, key=repr)
    assert [row[0] for row in rows] == sorted(row[0] for row in rows)


def test_pages_join_up(large):
    request, offers = ListOffersRequest(page_size=170), []
    while request.page_token or not offers:
        page = list_offers(large, request, Scope(large.places.backends.values))
        offers, request.page_token = [*offers, *page.offers], page.next_page_token
    assert offers == list(search(large).offers)


def test_regions_zones_and_types_match_in_any_case(small):
    assert names(search(small, venue={"regions": ["EU-West-1"]})) == [("g.l4", 0.9)]
    found = search(
        small, venue={"availability_zones": ["US-central1-B", "us-east-1c"], "instance_types": ["G2-4", "SMALL"]}
    )
    assert [(offer.instance_type, offer.region, list(offer.zones)) for offer in found.offers] == [
        ("small", "us-east-1", ["us-east-1c"]),
        ("g2-4", "us-central1", ["us-central1-b"]),
    ]


def test_each_offer_is_counted_against_the_first_constraint_that_it_fails(small):
    found = search(small, resources={"gpu": {"memory": {"min": 80}}}, venue={"max_price": 10})
    assert [(each.constraint, each.count) for each in found.ruled_out] == [
        ("gpu.count", 2),
        ("gpu.memory", 5),
        ("max_price", 1),
    ]


@pytest.mark.parametrize(
    ("wanted", "backends"),
    [
        ({"capabilities": ["CAPABILITY_MULTI_NODE"]}, {"aws", "gcp", "runpod"}),
        ({"capabilities": ["CAPABILITY_VOLUMES", "CAPABILITY_PRIVILEGED"]}, {"aws", "gcp"}),
        ({"capabilities": ["CAPABILITY_HOST_MOUNTS"]}, {"aws", "gcp", "lambda"}),
        ({"capabilities": ["CAPABILITY_PLACEMENT_GROUP"]}, {"aws"}),  # on gcp only some families can
        ({"venue": {"reservation": "cr-1"}}, {"aws", "gcp"}),
    ],
)
def test_a_backend_must_be_able_to_do_what_is_needed(large, wanted, backends):
    assert {offer.backend for offer in search(large, **wanted).offers} == backends


def test_blocks_must_divide_cores_and_gpus_and_a_tpu_is_one_device(tmp_path):
    rows = ["cpu,r,1,6,8,0,,,False,,,,x86", "odd,r,2,6,8,4,L4,24,False,,nvidia,,x86"]
    rows += ["even,r,3,8,8,4,L4,24,False,,nvidia,,x86", "tpu,r,4,8,8,8,v6e-8,32,False,,google,,x86"]
    catalog = catalog_of(tmp_path, aws="\n".join([prices.COLUMNS, *rows]))

    def divided(**division):
        return {offer.instance_type: offer.blocks for offer in search(catalog, **division).offers}

    assert divided(auto_blocks=True) == {"cpu": 6, "even": 4, "tpu": 1}
    assert divided(blocks=2) == {"cpu": 2, "odd": 2, "even": 2}


def test_marked_offers_go_last_and_a_sold_out_zone_leaves_the_others(small):
    marks = [
        Mark("aws", "us-east-1", "", "g.l4", True, Availability.no_quota),
        Mark("gcp", "us-central1", "us-central1-a", "g2-4", False, Availability.sold_out),
        Mark("gcp", "asia-east1", "asia-east1-a", "g2-48", False, Availability.sold_out),
    ]
    scope = Scope(["aws", "gcp"], marks=marks)
    found = search(small, scope, resources={"gpu": {"names": ["L4"]}})
    assert [(offer.price, Availability.Enum.Name(offer.availability)) for offer in found.offers] == [
        (0.7, "available"), (0.8, "available"), (0.9, "available"), (0.3, "no_quota"), (2.4, "sold_out"),
    ]  # fmt: skip
    assert list(found.offers[0].zones) == ["us-central1-b"]
    rows = list_gpus(small, ListGpusRequest(group_by=["GROUP_BY_COUNT"]), scope).gpus
    assert (rows[0].count.max, list(rows[0].availability)) == (1, [Availability.available, Availability.no_quota])
    assert (rows[-1].count.max, list(rows[-1].availability)) == (4, [Availability.sold_out])


def test_an_offer_is_provisionable_with_a_backend_and_a_driver(small):
    drivers = {"aws": lambda machine: machine.instance_type == "g.l4"}
    scope = Scope(["aws", "gcp"], configured={"aws": ["EU-west-1"], "gcp": []}, drivers=drivers)
    assert {(offer.backend, offer.region, offer.provisionable) for offer in search(small, scope).offers} == {
        ("aws", "eu-west-1", True), ("gcp", "us-central1", False), ("gcp", "asia-east1", False),
    }  # fmt: skip


def test_a_catalog_reads_the_same_however_it_was_saved(tmp_path):
    clean = snapshots.of_csv("aws", prices.write_folder(tmp_path) / "aws.csv")
    (tmp_path / "aws.csv").write_bytes(
        prices.AWS.replace("\n", "\r\n\r\n").replace("False", "FALSE").encode("utf-8-sig")
    )
    assert snapshots.of_csv("aws", tmp_path / "aws.csv") == clean
    assert snapshots.of_items("aws", storage.load(io.StringIO(prices.AWS), provider="aws")) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (prices.AWS.replace(",", ";").encode(), "aws.csv:1: the first line must name gpuhunt's columns"),
        (prices.COLUMNS.encode(), "has no rows"),
        (prices.AWS.encode("utf-16"), "is not in UTF-8"),
        (prices.AWS.replace("0.3", "$0.3").encode(), r"aws.csv:5: .*\$0.3"),
        (prices.AWS.replace("0.3", "nan").encode(), "aws.csv:5: the price nan"),
        (prices.AWS.replace("192,", "many,").encode(), "aws.csv:7: Cannot parse field 'cpu'"),
        (prices.AWS.encode()[:-20], "aws.csv:7: the row has"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_catalog_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "aws.csv").write_bytes(content)
    with pytest.raises(InvalidArgument, match=message):
        FolderOffers(tmp_path, OfferFilter())
