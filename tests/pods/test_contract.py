"""The contract on a real cluster."""

import subprocess
import sys
from dataclasses import replace

import pytest

from moorage_clouds.contract import State
from moorage_clouds.errors import Denied
from tests.clouds.common_contract import CommonContract
from tests.clouds.harness import Renter
from tests.support.docker_engine import REGISTRY


class TestKubernetes(CommonContract):
    def test_a_helper_image_that_cannot_be_pulled_is_named(self, harness):
        harness.spec.kubernetes.helper_image = f"{REGISTRY}/none:1"
        renter = Renter(harness)
        renter.machines.create(launch := renter.plan())
        reason = renter.await_state(launch, State.STOPPED).reason
        assert reason.startswith(f"its node cannot pull `{REGISTRY}/none:1`: ")
        assert reason.endswith(". See `helper_image`")

    def test_a_namespace_that_the_account_cannot_use_is_refused(self, harness):
        harness.spec.kubernetes.namespace = "default"
        with pytest.raises(Denied, match='in the namespace "default"'):
            Renter(harness).cloud.account()

    def test_any_tag_is_kept(self, harness, renter):
        renter.machines.create(replace(renter.plan(), tags={"team": "ml", "owner": "ada@lab / 2", "_odd": "x"}))
        (pod,) = harness.cluster.items("pods", harness.namespace)
        assert pod["metadata"]["labels"]["team"] == "ml"
        assert {"owner": "ada@lab / 2", "t_oddt": "x"}.items() <= pod["metadata"]["annotations"].items()


def test_only_connecting_loads_the_client():
    program = "import sys, moorage_clouds.kubernetes.provider; print('kubernetes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
