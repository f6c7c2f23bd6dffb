import json

import pytest

from tests.hosts.conftest import BUSYBOX
from tests.support.machines import SERVER
from tests.support.serving import APP, Served
from tests.support.waiting import until


def replicas_in(answers):
    return {json.loads(each)["replica"] for each in answers}


def test_a_replica_is_reached_directly_where_that_works_and_else_through_its_host(cluster):
    web = Served(cluster, instances=["lab-0"], env=["BIND=0.0.0.0"]).apply().ready()
    assert web.traffic.urls == [f"https://{SERVER}:{web.port}{web.path}/"]
    until(lambda: not web.traffic.tunnelled_replicas, "a direct way")
    assert replicas_in(web.fetch()) == {"0"}

    cluster.hosts[0].drop("cut", incoming=f"tcp dport {web.run.deployment.replicas[0].port} iif != lo")
    until(lambda: web.traffic.tunnelled_replicas, "a tunnel")
    assert replicas_in(web.fetch()) == {"0"}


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
