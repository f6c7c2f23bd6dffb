import re
import shutil
import subprocess

import pytest

from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus
from tests.hosts.conftest import BUSYBOX
from tests.support.examples import EXAMPLES, WHEELS, installing_from
from tests.support.needs import program
from tests.support.waiting import until

SUM_OF_RANKS = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank, sum;
    char host[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    rank += 1;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host);
    printf("sum %d on %s\n", sum, host);
    return MPI_Finalize();
}
"""


def test_mpirun_completes_across_two_hosts(cluster):
    source = cluster.write("sum.c", SUM_OF_RANKS)
    subprocess.run([program("mpicc"), source, "-o", cluster.shared / "sum"], check=True)
    run, output = cluster.finish(
        "[ $DSTACK_NODE_RANK = 0 ] || sleep infinity",
        "mpirun --hostfile $DSTACK_MPI_HOSTFILE -N 1 --mca btl tcp,self /mnt/sum",
        nodes=2,
        instances=["lab-0", "lab-1"],
        startup_order="workers-first",
        stop_criteria="master-done",
    )
    assert run.status == RunStatus.done, output
    assert {line for line in output.splitlines() if line.startswith("sum")} == {
        f"sum 3 on {machine.name}" for machine in cluster.hosts[:2]
    }


@pytest.mark.example_wheels
@pytest.mark.skipif(not any(WHEELS.glob("torch-*")), reason="needs PyTorch's CPU build, from `make torch-wheel`")
@pytest.mark.timeout(600)
def test_the_torchrun_example_learns_one_model_on_two_hosts(cluster):
    shutil.copytree(WHEELS, cluster.shared / "wheels")  # the hosts may not see the checkout
    arguments = ("apply", "-y", "-f", EXAMPLES / "torchrun", *installing_from("/mnt/wheels"))
    # Jobs on these two have the same account, so they can share one unpacked PyTorch.
    cluster.write(".moorage/profiles.yml", "profiles: [{name: two, default: true, instances: [lab-0, lab-2]}]")
    arguments += ("-e", "UV_CACHE_DIR=/mnt/uv", "-e", "UV_LINK_MODE=symlink", "-e", "OMP_NUM_THREADS=1")
    with cluster.background(cluster.program, *arguments) as attached:  # `cli` allows too little time on a busy machine
        output = attached.stdout.read()
        assert attached.wait() == 0, output
    run = cluster.client.get("together")
    assert len({job.attempt.placement.internal_ip for job in run.jobs}) == 2
    first, second = (re.search(rf"Rank {rank} of 2 learnt (.+)", cluster.output(run, rank))[1] for rank in range(2))
    assert first == second
    assert [float(weight) for weight in first.split()] == pytest.approx([2, -3, 0.5], abs=0.1)


def test_nodes_know_each_other_and_meet_over_ssh_in_an_image_without_it(cluster):
    gate, wait = cluster.gate()
    run = cluster.submit(
        "echo $DSTACK_NODE_RANK $DSTACK_NODES_NUM $DSTACK_MASTER_NODE_IP",
        "for address in $DSTACK_NODES_IPS; do ssh $address 'echo rank $DSTACK_NODE_RANK; ls /home'; done",
        "echo met",
        wait,
        nodes=3,
        image=BUSYBOX,
        volumes=["/mnt:/mnt"],
    )
    for rank in range(3):
        cluster.await_output(run, "met", rank)
    gate.touch()
    run = cluster.wait(run)
    master = run.jobs[0].attempt.placement.internal_ip
    assert run.status == RunStatus.done
    assert [cluster.cli("logs", run.name, "--job", rank).out for rank in range(3)] == [
        f"{rank} 3 {master}\nrank 0\nada\nrank 1\nada\nrank 2\nada\nmet\n" for rank in range(3)
    ]


def test_groups_run_their_own_commands_and_know_each_others_addresses(cluster):
    groups = [
        {"name": "head", "commands": ["echo head"]},
        {"nodes": 2, "commands": ["echo ${{ groups[0].nodes[0].IP_ADDRESS }}"]},
    ]
    run = cluster.wait(cluster.submit(groups=groups))
    head = run.jobs[0].attempt.placement.internal_ip
    assert [cluster.output(run, rank) for rank in range(3)] == ["head\n", f"{head}\n", f"{head}\n"]


@pytest.mark.parametrize(("order", "first"), [("master-first", 0), ("workers-first", 1)])
def test_nodes_start_in_their_order(cluster, order, first):
    run, _ = cluster.finish("true", nodes=2, startup_order=order)
    starts = [job.attempt.start_time.ToNanoseconds() for job in run.jobs]
    assert (run.status, starts.index(min(starts))) == (RunStatus.done, first)


def test_one_nodes_failure_stops_the_other_and_gives_the_exit_code(cluster):
    file = cluster.task("[ $DSTACK_NODE_RANK = 1 ] || sleep infinity", "exit 7", nodes=2, name="broken")
    assert "failed" in cluster.cli("apply", "-y", "-f", file, code=7).err
    reasons = [AttemptReason.Enum.Name(job.attempt.termination_reason) for job in cluster.client.get("broken").jobs]
    assert reasons == ["terminated_by_server", "container_exited_with_error"]


def test_a_retry_restarts_all_nodes_together(cluster):
    gate, wait = cluster.gate()
    second = f"/mnt/{gate.name}-second"
    file = cluster.task(
        f"[ $DSTACK_NODE_RANK = 0 ] || [ -e {second} ] || {{ {wait}; touch {second}; exit 1; }}",
        f"[ -e {second} ] || {{ touch /mnt/{gate.name}; sleep infinity; }}",
        "echo second try",
        nodes=2,
        retry=True,
        name="again",
    )
    assert cluster.cli("apply", "-y", "-f", file).out.endswith("second try\n")
    assert [job.attempt.number for job in cluster.client.get("again").jobs] == [2, 2]


def test_two_two_node_runs_on_three_hosts_both_finish_and_the_waiting_one_holds_nothing(cluster):
    gate, wait = cluster.gate()
    first, second = (cluster.submit("echo started", wait, nodes=2) for _ in range(2))
    for rank in range(2):
        cluster.await_output(first, "started", rank)
    until(lambda: "Waiting for 2 hosts at once" in cluster.client.get(second.id).status_message)
    assert sorted(len(host.allocations) for host in cluster.client.instances()) == [0, 1, 1]
    gate.touch()
    assert [cluster.wait(run).status for run in (first, second)] == [RunStatus.done] * 2


def test_a_run_with_more_nodes_than_hosts_fails_at_once(cluster):
    assert "no fleet has the 4 hosts" in cluster.cli("apply", "-yd", "-f", cluster.task("true", nodes=4), code=1).err
