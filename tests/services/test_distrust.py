"""What one project, or one of its hosts, must not be able to do to the others."""

import math

import pytest
from cryptography.fernet import Fernet

from moorage.api.instances.v1.fleets_pb2 import Hardware
from moorage.api.jobs.v1.agent_pb2 import Health
from moorage.api.jobs.v1.internal_pb2 import ReplicaRecord
from moorage.errors import FailedPrecondition
from moorage_accounts import projects, service, users
from moorage_accounts.policy import Policy
from moorage_accounts.tables import SCHEMA
from moorage_chassis.vault import Vault
from moorage_instances.blocks import block_count
from moorage_instances.hardware import within_reason
from moorage_jobs.deploying.replicas import is_routable
from moorage_proxy.landscape import PORT_CHECK, check_name


@pytest.mark.parametrize(("cpus", "size"), [(0, 0), (-1, -1), (2**31 - 1, math.inf), (1, math.nan)])
def test_impossible_hardware_becomes_something_that_can_be_divided(cpus, size):
    hardware = within_reason(Hardware(cpus=cpus, memory=size, disk=size))
    assert 1 <= block_count(0, hardware, local=False) <= 4096
    assert (hardware.memory, hardware.disk) == (0.001, 0)


def test_real_hardware_is_believed():
    hardware = Hardware(cpus=192, memory=2048, disk=30_000, shm_size=0.06, gpus=[{"id": "a", "memory": 80}])
    assert within_reason(hardware) == hardware


@pytest.mark.parametrize(
    "report",
    [{"port": -1}, {"beacon_port": 70_000}, {"address": "localhost"}, {"outer_address": "fe80::1%x"}],
    ids=str,
)
def test_what_envoy_would_refuse_is_not_routed_to(report):
    fine = {"port": 80, "beacon_port": 65_535, "address": "::1", "outer_address": "10.0.0.1"}
    assert (is_routable(Health(**fine)), is_routable(Health(**fine | report))) == (True, False)


def test_the_proof_of_one_address_does_not_count_for_another():
    replicas = (ReplicaRecord(attempt_id="a", health={"outer_address": each}) for each in ("10.0.0.1", "127.0.0.1"))
    assert len({check_name(replica, PORT_CHECK) for replica in replicas}) == 2


async def test_the_settings_give_no_credentials_to_a_project_that_a_user_made(open_database):
    db, vault = open_database("accounts", SCHEMA), Vault(Fernet.generate_key().decode())
    await db.write(lambda tx: service.found(tx, vault, Policy(projects=["ours"])))
    await db.write(lambda tx: projects.add(tx, "vision", users.add(tx, "ada")))

    await db.write(lambda tx: service.found(tx, vault, Policy(projects=["ours"])))
    with pytest.raises(FailedPrecondition, match="a user has made"):
        await db.write(lambda tx: service.found(tx, vault, Policy(projects=["ours", "vision"])))
