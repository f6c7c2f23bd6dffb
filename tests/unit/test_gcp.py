"""What is known of GCP without a call: its settings, its offers, a TPU on a host, and the check on its test cloud."""

import json
import subprocess
import sys

import pytest
import yaml
from google.auth.exceptions import RefreshError

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import ListOffersRequest
from moorage.config.problems import ConfigError
from moorage.config.to_backend import backend_spec
from moorage_agent.gpus import tpu
from moorage_agent.gpus.grants import grant_for
from moorage_clouds.errors import Denied, Unsure
from moorage_clouds.gcp.failures import translated
from moorage_clouds.gcp.provider import GCP
from moorage_instances.renting.scouting import key_of
from moorage_jobs import volume_choice
from moorage_offers import snapshots
from moorage_offers.catalog import Catalog
from moorage_offers.matching import list_offers
from moorage_offers.scope import Scope
from moorage_server.layout import Layout
from moorage_server.settings import read_settings
from tests.support import prices
from tests.support.gcp import discovery

SECRET = "very-secret"
KEY = json.dumps({"type": "service_account", "client_email": "a@b", "private_key": SECRET, "token_uri": "unused"})
CATALOG = f"""{prices.COLUMNS}
e2-micro,us-central1-a,0.01,2,1,0,,,False,,,,x86
c4-standard-2,us-central1-a,0.02,2,8,0,,,False,,,,x86
e2-standard-2,us-central1-a,0.03,2,8,0,,,False,,,,x86
n2d-standard-2,us-central1-a,0.04,2,8,0,,,False,,,,x86
n1-standard-4,us-central1-a,0.05,4,15,0,,,False,,,,x86
n1-standard-4,us-central1-a,0.5,4,15,1,T4,16,False,,nvidia,,x86
n1-standard-4,us-central1-a,0.9,4,15,2,T4,16,False,,nvidia,,x86
n1-standard-4,us-central1-a,1.1,4,15,1,V100,16,False,,nvidia,,x86
v5litepod-1,us-central1-a,1.2,24,48,1,v5litepod-1,16,False,,google,,x86
v6e-1,us-central1-a,2.7,44,176,1,v6e-1,32,False,,google,,x86
v6e-16,us-central1-a,40,44,176,1,v6e-16,512,False,,google,,x86
a3-highgpu-8g,us-central1-a,41,208,1872,8,H100,80,False,,nvidia,gcp-dws-calendar-mode,x86
a3-highgpu-8g,us-central1-a,88,208,1872,8,H100,80,False,,nvidia,,x86
a4-highgpu-8g,us-central1-a,90,224,3968,8,B200,180,False,,nvidia,gcp-dws-calendar-mode gcp-a4,x86
"""


def spec_from(folder, **keys):
    keys = {"type": "gcp", "project_id": "research-1", "creds": {"type": "default"}, **keys}
    (folder / "config.yml").write_text(yaml.safe_dump({"projects": [{"name": "main", "backends": [keys]}]}))
    return backend_spec(read_settings(Layout(folder), {}).projects[0].backends[0])


def search(folder, *, tpu=False, **wanted):
    catalog = Catalog([snapshots.of_csv("gcp", prices.write_folder(folder, gcp=CATALOG) / "gcp.csv")])
    drivers = {"gcp": lambda machine: GCP.rents(BackendSpec(gcp={"tpu": tpu}), machine)}
    return list_offers(catalog, ListOffersRequest(filter=wanted), Scope(["gcp"], drivers=drivers, to_rent=True))


def test_only_connecting_loads_googles_libraries():
    loaded = "[name for name in sys.modules if name.startswith(('google.auth', 'google.cloud.'))]"
    program = f"import sys, moorage_clouds.gcp.provider; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_every_key_reaches_the_spec(tmp_path):
    same = {"vpc_name": "ml", "vpc_project_id": "networks-1", "subnetworks": {"us-central1": "central"}, "tpu": True}
    same |= {"extra_vpcs": ["data"], "roce_vpcs": ["rdma"], "vm_service_account": "a@b.iam.gserviceaccount.com"}
    spec = spec_from(tmp_path, public_ips=False, nat_check=False, preview_features=[], **same)
    expected = {"project_id": "research-1", "private_ips": True, "no_nat_check": True, **same}
    assert spec == BackendSpec(type="gcp", credentials={"from_environment": True}, gcp=expected)
    assert len(spec.gcp.ListFields()) == len(spec.gcp.DESCRIPTOR.fields)


@pytest.mark.parametrize("creds", [{"filename": "key.json"}, {"data": KEY}, {"filename": "", "data": KEY}])
def test_a_key_comes_as_text_or_from_a_file_beside_the_settings(tmp_path, creds):
    (tmp_path / "key.json").write_text(KEY)
    assert spec_from(tmp_path, creds={"type": "service_account", **creds}).credentials.service_account.text == KEY


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"project_id": None}, "project_id` is required"),
        ({"project_id": "a/../b"}, "project_id` must be a project's id"),
        ({"creds": {"type": "access_key"}}, "creds.type` must be `default` or `service_account`"),
        ({"creds": {"type": "service_account"}}, "creds.filename` is required"),
        ({"creds": {"type": "service_account", "filename": KEY}}, "creds.filename` cannot be read"),
        ({"creds": {"type": "service_account", "filename": sys.executable}}, "creds.filename` must name the JSON key"),
        ({"creds": {"type": "service_account", "data": KEY[:-1]}}, "creds` must have the JSON key"),
        ({"creds": {"type": "service_account", "data": json.loads(KEY)}}, "creds.data` is required, as text"),
        ({"regions": ["us-central1-a"]}, "regions[0]` must be a region"),
        ({"tags": {"Team": "a"}}, "tags.Team` must be a key"),
        ({"tags": {"team": "A b"}}, "tags.team` must be up to 63"),
        ({"tags": {"moorage-token": "a"}}, "tags.moorage-token` is reserved"),
        ({"vm_service_account": "ada"}, "vm_service_account` must be the email address"),
        ({"vpc_name": "ML"}, "vpc_name` must be the name of a network"),
        ({"subnetworks": {"mars": "a"}}, "subnetworks.mars` is not a region"),
        ({"extra_vpcs": ["default"]}, "extra_vpcs[0]` is used already"),
        ({"preview_features": ["g4"]}, "preview_features` is refused"),
        ({"vpc_ids": {}}, "vpc_ids` is not for `type: gcp`"),
    ],
)
def test_bad_settings_are_named_and_no_key_is_shown(tmp_path, keys, message):
    with pytest.raises(ConfigError) as caught:
        spec_from(tmp_path, **keys)
    assert message in str(caught.value)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("error", "kind"),
    [(RefreshError(SECRET), Denied), (RefreshError(SECRET, retryable=True), Unsure), (KeyError(SECRET), Unsure)],
)
def test_a_failure_without_a_reply_quotes_nothing(error, kind):
    with pytest.raises(kind) as caught, translated():
        raise error
    assert SECRET not in str(caught.value)


def test_known_families_are_rented_and_tpus_on_request(tmp_path):
    offers = search(tmp_path).offers
    assert [offer.price for offer in offers] == [0.02, 0.03, 0.5, 0.9, 88, 90]
    assert len(set(map(key_of, offers))) == len(offers)
    assert {offer.price for offer in search(tmp_path, tpu=True).offers} - {offer.price for offer in offers} == {
        1.2,
        2.7,
    }


def test_a_job_with_a_volume_gets_no_offer_and_no_idle_host_that_cannot_mount_it(tmp_path):
    found = search(tmp_path, tpu=True, capabilities=["CAPABILITY_VOLUMES"])
    mounting = {offer.instance_type for offer in found.offers}
    assert mounting == {"e2-standard-2", "n1-standard-4", "v5litepod-1", "a3-highgpu-8g"}
    assert [(each.constraint, each.count) for each in found.ruled_out] == [("volumes", 4), ("provisionable", 5)]
    shape = Shape(volumes=[{"names": ["data"], "choices": [{"spec": {"backend": "gcp"}}]}])
    for offer in search(tmp_path, tpu=True).offers:
        why = volume_choice.never(shape, Instance(backend="gcp", rental={"offer": offer}))
        assert why == f"is a {offer.instance_type}, which cannot mount volumes" * (offer.instance_type not in mounting)


@pytest.mark.parametrize(
    ("chip", "subsystem", "file", "name", "memory"),
    [("0x0027", "0x004e", "accel0", "v2-8", 64), ("0x006f", "0x00d1", "vfio/0", "v6e-4", 128)],
)
def test_a_hosts_tpu_chips_are_one_device(tmp_path, monkeypatch, chip, subsystem, file, name, memory):
    for number, device in enumerate(["0x0042", *[chip] * 4]):  # the first is Google's network card
        (tmp_path / f"pci/{number}").mkdir(parents=True)
        for key, value in {"vendor": "0x1ae0", "device": device, "subsystem_device": subsystem}.items():
            (tmp_path / f"pci/{number}/{key}").write_text(f"{value}\n")
    (tmp_path / "vfio/devices").mkdir(parents=True)
    (tmp_path / file).touch()
    monkeypatch.setattr(tpu, "DEVICES", tmp_path)
    (found,) = tpu.find_tpu(tmp_path / "pci")
    assert (found.vendor, found.name, found.memory) == ("google", name, memory)
    grant = grant_for(Launch(placement={"gpu_ids": [found.id]}), [])
    assert (grant.nvidia, grant.devices) == ([], [str(tmp_path / file)])


@pytest.mark.parametrize(
    ("target", "body", "message"),
    [
        ("machines", {}, "no method is POST"),
        ("instances?dryRun=true", {}, "has no dryRun in its query"),
        ("instances", {"name": "Trainer"}, "name cannot be 'Trainer'"),
        ("instances", {"scheduling": {"provisioningModel": "CHEAP"}}, "provisioningModel cannot be"),
        ("instances", {"disks": [{"boot": "yes"}]}, r"disks\[0].boot cannot be"),
        ("instances", {"userData": ""}, "has no field userData"),
        ("instances", {"status": "RUNNING"}, "status is output only"),
    ],
)
def test_the_test_cloud_refuses_what_the_discovery_document_does(target, body, message):
    with pytest.raises(discovery.Mismatch, match=message):
        discovery.api("compute").read("POST", f"/compute/v1/projects/p/zones/z/{target}", json.dumps(body))
