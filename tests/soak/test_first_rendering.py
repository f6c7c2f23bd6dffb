import subprocess
import sys

# In a new process, since only the first use of each of Envoy's messages can go wrong.
TWO_AT_ONCE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from moorage_chassis.envoy.credentials import OWN_ENVOY
from moorage_proxy.landscape import Landscape, members_of
from moorage_proxy.policy import Limits, Listening
from moorage_proxy.resources.rendering import Viewer, render

sys.setswitchinterval(1e-5)
landscape = Landscape({}, (), members_of([], set()), {}, frozenset(), 0)
limits = Limits(1, *[timedelta(seconds=1)] * 3)
viewer = Viewer(OWN_ENVOY, "credential", Listening("127.0.0.1", 80, 443, 3701), limits, {})
with ThreadPoolExecutor(8) as threads:
    first, *others = threads.map(render, [landscape] * 8, [viewer] * 8)
assert any(first.resources.values()) and all(each.resources == first.resources for each in others)
"""


def test_envoys_that_reach_a_new_leader_together_all_get_their_snapshots():
    done = subprocess.run([sys.executable, "-c", TWO_AT_ONCE], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
