"""The networks that GCP's machines go into, and their firewall rules."""

import pytest

from moorage_clouds.contract import Owner
from moorage_clouds.errors import Refused
from tests.clouds.harness import as_spot
from tests.support.gcp.cloud import HOST_PROJECT, PROJECT
from tests.support.gcp.harness import REGION, GcpHarness, fixture_of, offer_of

harness = fixture_of(GcpHarness)


def test_the_firewall_is_made_once_and_admits_ssh_and_the_owners_own_machines(harness):
    (tag,) = {harness.request_for(harness.offer)["tags"]["items"][0] for _ in range(2)}
    ssh, peers = (rule.body for rule in harness.cloud.records("firewalls"))
    assert (ssh["sourceRanges"], ssh["allowed"]) == (["0.0.0.0/0"], [{"IPProtocol": "tcp", "ports": ["22"]}])
    assert (peers["sourceTags"], peers["allowed"]) == ([tag], [{"IPProtocol": "all"}])
    assert ssh["targetTags"] == peers["targetTags"] == [tag]
    assert "sourceRanges" not in peers
    assert harness.request_for(harness.offer, harness.renter(Owner("77b0e2", "main")))["tags"]["items"] != [tag]


def test_private_machines_go_into_a_shared_vpcs_subnetwork_that_has_a_nat(harness):
    host = harness.cloud.projects[HOST_PROJECT]
    host.add_subnetwork("ml", REGION, "a-proxies", "REGIONAL_MANAGED_PROXY")
    _, served = (host.add_subnetwork("ml", REGION, name) for name in ("closed", "served"))
    account = f"trainer@{PROJECT}.iam.gserviceaccount.com"
    settings = {"vpc_project_id": HOST_PROJECT, "vpc_name": "ml", "private_ips": True, "vm_service_account": account}

    def subnetwork(**further):
        request = harness.request_for(harness.offer, harness.renter(**settings, **further))
        return request["networkInterfaces"][0]["subnetwork"].rpartition("/")[2]

    host.add_nat("default", REGION)
    with pytest.raises(Refused, match="no Cloud NAT serves `ml` in us-central1"):
        subnetwork()
    assert subnetwork(no_nat_check=True) == "closed"
    assert subnetwork(no_nat_check=True, subnetworks={REGION: "served"}) == "served"
    with pytest.raises(Refused, match="no usable subnetwork `a-proxies`"):
        subnetwork(subnetworks={REGION: "a-proxies"})
    host.add_nat("ml", REGION, served)
    assert subnetwork() == "served"
    for offer in (harness.offer, offer_of("v3-8", "v3-8")):
        _, machine = harness.renter(**settings).rent(offer)
        assert machine.address == machine.private_ip != ""
        assert account in str(harness.vm(machine.id).body)
    assert not harness.cloud.records("firewalls")


def test_the_largest_machines_get_a_card_in_each_fast_network(harness):
    project, extra = harness.cloud.project, [f"data-{number}" for number in range(8)]
    for network in extra:
        project.add_subnetwork(network, REGION, network)
    for number in range(7):
        project.add_subnetwork("rdma", REGION, f"rail-{number}")

    def cards(name):
        renter = harness.renter(extra_vpcs=extra, roce_vpcs=["rdma"])
        found = harness.request_for(as_spot(offer_of(name, "H100", 8)), renter)["networkInterfaces"]
        assert ["accessConfigs" in card for card in found] == [True] + [False] * (len(found) - 1)
        return [card["nicType"] for card in found]

    assert [len(cards(name)) for name in ("a3-highgpu-4g", "a3-highgpu-8g", "a3-megagpu-8g")] == [1, 5, 9]
    with pytest.raises(Refused, match="needs 8 subnetworks of `rdma` in us-central1, not 7"):
        cards("a4-highgpu-8g")
    project.add_subnetwork("rdma", REGION, "rail-7")
    assert cards("a4-highgpu-8g") == ["GVNIC"] * 2 + ["MRDMA"] * 8
    opened = [rule.body["network"].rpartition("/")[2] for rule in harness.cloud.records("firewalls")]
    assert opened == ["default", "default", *extra]
