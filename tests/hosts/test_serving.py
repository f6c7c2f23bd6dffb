import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage_chassis.envoy.names import REPORT_EVERY
from moorage_proxy.steering.envoys import QUIET_REPORTS
from tests.hosts.conftest import BUSYBOX
from tests.support.machines import SERVER
from tests.support.serving import APP, Served
from tests.support.waiting import until


def replicas_in(answers):
    return {json.loads(each)["replica"] for each in answers}


def block(machine, ports):
    """Connections that are open go on."""
    machine.drop("cut", incoming=f"tcp dport {{ {', '.join(map(str, ports))} }} tcp flags syn iif != lo")


def test_a_replica_is_reached_directly_or_through_its_host_and_without_proxy_any_way_that_is_left(cluster):
    web = Served(cluster, instances=["lab-0", "lab-1"], replicas=3, env=["BIND=0.0.0.0"]).apply().ready()
    (url,) = web.traffic.urls
    assert url == f"https://{SERVER}:{web.port}{web.path}/"
    until(lambda: not web.traffic.tunnelled_replicas, "direct ways")
    replicas = web.run.deployment.replicas
    ports, everyone = [each.port for each in replicas], {"0", "1", "2"}
    on_the_second = {str(each.number) for each in replicas if each.instance == "lab-1"}

    block(cluster.hosts[0], ports)
    until(lambda: set(map(str, web.traffic.tunnelled_replicas)) == everyone - on_the_second, "tunnels")
    assert replicas_in(web.fetch(count=50)) == everyone
    time.sleep(3)  # until Envoy has closed its idle tunnels
    with cluster.without_relay():
        assert replicas_in(web.fetch(count=20, url=url)) == on_the_second

    block(cluster.hosts[1], ports)
    until(lambda: len(web.traffic.tunnelled_replicas) == len(replicas), "only tunnels")
    with cluster.paused(["server"]), cluster.without_relay():
        for machine in cluster.hosts:
            machine.mend()
        assert [json.loads(each)["path"] for each in web.fetch(count=3, url=url)] == ["/"] * 3


def test_a_request_is_waited_for_though_its_replica_has_since_been_given_a_tunnel(cluster):
    web, (gate, _) = Served(cluster, instances=["lab-0"], env=["BIND=0.0.0.0"]).apply().ready(), cluster.gate()
    until(lambda: not web.traffic.tunnelled_replicas, "a direct way")
    with ThreadPoolExecutor() as pool:
        try:
            slow = pool.submit(web.fetch, f"/?gate=/mnt/{gate.name}")
            until(lambda: web.traffic.in_flight, "its arrival")
            block(cluster.hosts[0], [web.run.deployment.replicas[0].port])
            until(lambda: web.traffic.tunnelled_replicas, "a tunnel")
            web.apply(instances=["lab-1"])
            until(lambda: "draining" in web.phases.values(), "its drain")
            time.sleep((QUIET_REPORTS + 2) * REPORT_EVERY)  # in which an uncounted request would lose its replica
        finally:
            gate.touch()
        assert replicas_in(slow.result()) == {"0"}


def test_a_service_behind_ssh_answers_and_streams_and_a_cut_off_host_is_passed_over(cluster):
    """`lab-2` cannot reach the server, and its replica listens on loopback."""
    command = [f"exec python {APP.name} 8000"]
    web = Served(cluster, instances=["lab-1", "lab-2"], replicas=2, port=8000, commands=command).apply().ready()
    hosts = {str(each.number): each.instance for each in web.run.deployment.replicas if each.message == "Serving"}
    assert sorted(hosts.values()) == ["lab-1", "lab-2"]
    assert set(map(str, web.traffic.tunnelled_replicas)) == replicas_in(web.fetch(count=30)) == set(hosts)
    assert web.fetch("/events").count("data: [DONE]") == 1

    cluster.hosts[2].cut()
    cluster.await_contact("lab-2", "unreachable")
    assert {hosts[each] for each in replicas_in(web.fetch(count=30))} == {"lab-1"}


@pytest.mark.parametrize("host", ["lab-0", "lab-1"])
def test_a_containers_port_is_found_with_or_without_root(cluster, host):
    command = ["mkdir /www; echo hello > /www/index.html; exec busybox httpd -f -h /www -p 8001"]
    web = Served(cluster, image=BUSYBOX, files=None, instances=[host], port=8001, commands=command).apply().ready()
    assert web.fetch()[0] == "hello"


def test_only_the_first_node_of_a_replica_serves(cluster):
    web = Served(cluster, nodes=2, commands=[f"MARK=$DSTACK_NODE_RANK exec python {APP.name}"]).apply().ready()
    cluster.await_output(web.run, "listens", job=1)
    assert {json.loads(each)["mark"] for each in web.fetch(count=10)} == {"0"}
    assert [job.name for job in web.run.jobs] == [f"{web.name}-0-0", f"{web.name}-1-0"]
