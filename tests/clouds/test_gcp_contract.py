"""The contract on GCP's VMs, and a machine that really boots."""

from contextlib import closing
from dataclasses import replace

import pytest

from moorage_clouds.contract import State
from tests.clouds.contract import Contract
from tests.clouds.harness import Renter
from tests.support.gcp.harness import REGION, GcpHarness, fixture_of
from tests.support.lab import Lab

harness = fixture_of(GcpHarness)


class TestGcp(Contract):
    pass


@pytest.mark.lab
def test_a_launchs_script_runs_at_the_first_boot_alone(monkeypatch):
    with closing(Lab()) as lab, closing((harness := GcpHarness(monkeypatch, lab)).cloud):
        renter = Renter(harness)
        launch = replace(renter.plan(), script="#!/bin/sh\necho \"booted as $(id -u), 'quoted'\"\n")
        vm = harness.vm(renter.machines.create(launch).id)
        assert vm.guest.await_script() == 0

        vm.shut_down()
        renter.await_state(launch, State.STOPPED)
        renter.machines.start(REGION, vm.id)

        assert (vm.guest.await_script(), vm.guest.console()) == (0, "booted as 0, 'quoted'\n")
