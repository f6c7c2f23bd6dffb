import json
import os
import shutil

import grpc
import psutil
import pytest

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.offers.v1.internal_pb2 import MarkAvailabilityRequest
from moorage.api.offers.v1.internal_pb2_grpc import OffersInternalServiceStub
from moorage.api.offers.v1.offers_pb2 import ListGpusRequest, ListOffersRequest
from moorage.api.offers.v1.states_pb2 import Availability
from moorage.errors import InvalidArgument
from moorage.wire.channels import CHANNEL_OPTIONS, with_token
from tests.support import prices
from tests.support.waiting import until


def offers(moorage, *flags):
    return json.loads(moorage.cli("offer", "--json", *flags).out)


def cheapest(moorage):
    return moorage.client.list_offers(ListOffersRequest(page_size=1))


def test_a_folder_is_searched_without_a_server(plain, tmp_path):
    folder = prices.write_folder(tmp_path / "prices")
    found = offers(plain, "--catalog", folder, "--gpu", "l4", "--on-demand", "--max-offers", 2)
    assert [(each["backend"], each["region"], each["price"]) for each in found["offers"]] == [
        ("gcp", "us-central1", 0.7), ("aws", "us-east-1", 0.8),
    ]  # fmt: skip
    assert (found["total"], found["max_price"]) == (4, 2.4)
    rows = plain.cli("offer", "--catalog", folder, "--group-by", "backend,region", "-b", "gcp", "--gpu", "L4").out
    assert [line.split()[-1] for line in rows.splitlines()[1:]] == ["asia-east1", "us-central1"]
    assert "1 by `max_price`" in plain.cli("offer", "--catalog", folder, "--gpu", "H100", "--max-price", 5).err
    narrowed = offers(
        plain, "--catalog", folder, "--compute-capability", "9.0", "--blocks", "auto", "--needs", "volumes"
    )
    assert [(each["instance_type"], each["blocks"]) for each in narrowed["offers"]] == [("p.h100", 8)]
    assert "needs backend" in plain.cli("offer", "--catalog", folder, "--group-by", "region", code=2).err
    assert "has no CSV file" in plain.cli("offer", "--catalog", plain.work, code=1).err
    assert not (plain.home / "server.pid").exists()


def test_prices_are_fetched_when_asked_for_and_outlive_failures_and_restarts(own, tmp_path):
    published = tmp_path / "published"
    own.configure(price_refresh="1s")
    prices.publish(published, "aws", prices.AWS)
    prices.publish(published, "gcp", prices.GCP)
    own.up()
    assert offers(own, "-b", "aws")["total"] == 6
    plan = own.client.plan(own.submit("true").spec, max_offers=1)
    assert [source.backend for source in plan.offers.sources] == ["aws"]  # nobody has asked for gcp

    def aws():
        return own.client.list_offers(ListOffersRequest(filter={"venue": {"backends": ["AWS"]}}))

    prices.publish(published, "aws", prices.AWS.replace("0.01", "0.02"), "2")
    until(lambda: aws().offers[0].price == 0.02)
    shutil.rmtree(published / "aws")
    until(lambda: aws().sources[0].problem)
    own.cli("down")
    done = own.cli("offer")
    assert "9 offers" in done.err
    assert "Could not refresh aws. The download failed" in done.err
    assert "The oldest prices, of aws, are from" in done.err
    assert "No prices for azure" in done.err


def test_a_removed_file_is_forgotten_and_a_missing_folder_keeps_its_prices(plain, tmp_path):
    folder = prices.write_folder(tmp_path / "prices")
    plain.configure(catalog=str(folder))
    assert offers(plain)["total"] == 9
    assert "No prices for azure" in plain.cli("offer", "-b", "azure", code=1).err
    (folder / "gcp.csv").unlink()
    assert [each.backend for each in plain.client.plan(RunSpec(commands=["x"]), max_offers=1).offers.sources] == ["aws"]
    plain.cli("down")
    plain.up().cli("down")
    shutil.rmtree(folder)
    assert offers(plain)["total"] == 6
    assert "Cannot read the catalog folder" in until(lambda: cheapest(plain).sources[0].problem)


def test_with_no_prices_and_no_network_it_says_so(plain):
    refusal = plain.cli("offer", "-b", "aws", code=1).err
    assert "The server has no prices yet" in refusal
    assert "aws: The download failed" in refusal
    assert plain.finish("echo unaffected")[1] == "unaffected\n"


def test_a_projects_backends_narrow_its_searches(plain, tmp_path):
    backends = [{"type": "aws", "regions": ["eu-west-1"]}]
    prices.write_folder(plain.home / "prices")
    plain.configure(catalog="prices", projects=[{"name": "main", "backends": backends}])
    assert [(each["region"], each["provisionable"]) for each in offers(plain)["offers"]] == [("eu-west-1", False)]
    assert offers(plain, "-b", "gcp")["total"] == 3
    assert [(each.spec.type, list(each.spec.regions), each.rents) for each in plain.client.backends] == [
        ("aws", ["eu-west-1"], False)
    ]
    with pytest.raises(InvalidArgument, match="needs backend as well as region"):
        plain.client.list_gpus(ListGpusRequest(group_by=["GROUP_BY_REGION"]))
    plain.cli("down")
    plain.configure(projects=[{"name": "main", "backends": [{"type": "aws", "vpc_name": "private"}]}])
    assert "`projects[0].backends[0].creds` is required" in plain.cli("up", "--detach", code=1).err


def test_a_sold_out_mark_moves_an_offer_back_until_it_is_lifted_or_expires(own, tmp_path):
    own.configure(catalog=str(prices.write_folder(tmp_path / "prices")))
    assert cheapest(own.up()).offers[0].instance_type == "tiny"
    run = os.open(own.home / "run", os.O_RDONLY)  # the socket's own path may be too long
    with grpc.insecure_channel(f"unix:/proc/self/fd/{run}/offers.sock", CHANNEL_OPTIONS) as channel:
        internal = OffersInternalServiceStub(with_token(channel, (own.home / "keys" / "service.key").read_text()))

        def mark(availability, **more):
            place = {"project": "main", "backend": "aws", "region": "us-east-1", "instance_type": "TINY"}
            internal.MarkAvailability(MarkAvailabilityRequest(**place, availability=availability, **more))

        mark(Availability.sold_out)
        assert own.cli("offer").out.splitlines()[-1].endswith("sold out")
        mark(Availability.available)
        assert cheapest(own).offers[0].instance_type == "tiny"
        mark(Availability.no_quota, ttl={"seconds": 1})
        until(lambda: cheapest(own).offers[0].instance_type == "tiny")
    os.close(run)


def test_the_plan_shows_hosts_and_then_the_cheapest_offers(plain, tmp_path):
    plain.configure(catalog=str(prices.write_folder(tmp_path / "prices")))
    cheapest(plain.up())
    lines = plain.cli("apply", "-y", "-f", plain.task("true"), "--gpu", "0..", "--max-offers", 2).err.splitlines()
    table = [line.split()[:3] for line in lines[4:] if line]
    assert [row[0] for row in table[:5]] == ["HOST", "local-0", "BACKEND", "aws", "gcp"]
    assert table[3][2] == "small"  # `tiny` is below what is worth renting, and the spot machine was not asked for
    assert "2 of 7 offers, up to $40.00 an hour. Moorage cannot rent any of these." in lines
    assert "1 offer, up to $0.10" in plain.cli("apply", "-y", "-f", plain.task("true")).err
    assert "BACKEND" not in plain.cli("apply", "-y", "-f", plain.task("true"), "--reuse").err


def test_a_run_does_not_need_the_offers_service(plain):
    plain.flags = ("--split",)
    service = psutil.Process(plain.up().pid("offers"))
    service.suspend()
    try:
        done = plain.cli("apply", "-y", "-f", plain.task("echo ran"))
    finally:
        service.resume()
    assert (done.out, "The offers service did not answer" in done.err) == ("ran\n", True)
