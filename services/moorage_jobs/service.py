"""Puts the jobs service together."""

from moorage.api.common.v1 import events_pb2
from moorage.api.jobs.v1 import agent_pb2, internal_pb2, queue_pb2, runs_pb2, strangers_pb2, uploads_pb2
from moorage_chassis.db.journal import JournalApi
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_chassis.wakeups import Alarm
from moorage_jobs import census
from moorage_jobs.api.agent import AgentApi
from moorage_jobs.api.internal import InternalApi
from moorage_jobs.api.queue import QueueApi
from moorage_jobs.api.runs import RunApi
from moorage_jobs.api.strangers import StrangerApi
from moorage_jobs.api.uploads import UploadApi
from moorage_jobs.batch.conductor import Conductor
from moorage_jobs.deploying.deployer import Deployer
from moorage_jobs.hosts import Hosts
from moorage_jobs.intake import Intake
from moorage_jobs.mounter import Mounter
from moorage_jobs.net import AssignmentNet
from moorage_jobs.planning import Planner
from moorage_jobs.policy import Policy
from moorage_jobs.project_secrets import ProjectSecrets
from moorage_jobs.restoring.roll_call import RollCall
from moorage_jobs.retention import TIMELINES, Retention
from moorage_jobs.scheduler import Scheduler
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import SCHEMA
from moorage_jobs.views import Outlook


def build(chassis: Chassis, policy: Policy) -> Service:
    hosts, around = Hosts(chassis), Surroundings(chassis)
    deployer, conductor = Deployer(chassis, hosts, around, policy), Conductor(chassis, policy)
    outlook, planner = Outlook(hosts, around, chassis.world), Planner(chassis, policy, hosts, around)
    secrets, roll_call = ProjectSecrets(chassis), RollCall(chassis, hosts)
    intake, net = Intake(chassis, policy, planner, secrets), AssignmentNet(chassis.db)
    return Service(
        endpoints=[
            Endpoint.of(runs_pb2, RunApi(chassis, outlook, planner, intake, deployer, conductor, policy)),
            Endpoint.of(queue_pb2, QueueApi(chassis, outlook, intake, conductor, policy)),
            Endpoint.of(uploads_pb2, UploadApi(chassis, policy)),
            Endpoint.of(agent_pb2, AgentApi(chassis, policy, secrets, roll_call)),
            Endpoint.of(strangers_pb2, StrangerApi(chassis)),
            Endpoint.of(internal_pb2, InternalApi(chassis, deployer)),
            Endpoint.of(events_pb2, JournalApi(chassis.db, chassis.wiring.name, TIMELINES)),
        ],
        schema=SCHEMA,
        background=[hosts.follow, around.follow, lambda: chassis.reconcile("assignments", net.run_pass, Alarm())],
        duties=[
            roll_call.run,
            roll_call.before(lambda term: Scheduler(chassis, policy, hosts, around, conductor, term).run()),
            lambda term: Mounter(chassis, policy, around, term).run(),
            deployer.run,
            conductor.run,
            lambda term: Retention(chassis, policy, term).run(),
        ],
        census=lambda: chassis.db.read(lambda session: census.count(session, chassis.world.now())),
    )
