"""Says where a spec would run, and what could be rented for it."""

from itertools import islice

import grpc

from moorage.api.instances.v1.internal_pb2 import Quote, QuoteOrderRequest
from moorage.api.instances.v1.internal_pb2_grpc import InstancesInternalServiceStub
from moorage.api.jobs.v1 import runs_pb2 as pb
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.offers.v1.internal_pb2 import FindOffersRequest
from moorage.api.offers.v1.internal_pb2_grpc import OffersInternalServiceStub
from moorage.api.offers.v1.offers_pb2 import ListOffersRequest
from moorage.api.volumes.v1.internal_pb2 import FindVolumesRequest
from moorage.api.volumes.v1.internal_pb2_grpc import VolumesInternalServiceStub
from moorage.wire.nodes import volume_names
from moorage.wire.replicas import parts_of
from moorage.wire.sweeps import member_spec
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_jobs import admission, eligibility, ordering, specs, verdicts
from moorage_jobs.hosts import Hosts
from moorage_jobs.policy import Policy
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.volume_choice import Shelf

MAX_CANDIDATES = 50
OFFERS_PATIENCE = 3.0
# With nothing else to run on, it is worth waiting for first prices.
LAST_RESORT_PATIENCE = 25.0


class Planner:
    def __init__(self, chassis: Chassis, policy: Policy, hosts: Hosts, around: Surroundings) -> None:
        self._policy = policy
        self._hosts = hosts
        self._around = around
        self._offers = OffersInternalServiceStub(chassis.peer("offers"))
        self._instances = InstancesInternalServiceStub(chassis.peer("instances"))
        self._volumes = VolumesInternalServiceStub(chassis.peer("volumes"))

    async def checked_volumes(self, project: str, spec: RunSpec) -> Shelf:
        """From their service, since one may have been made a moment ago."""
        if not spec.volumes:
            return Shelf()
        names = sorted({name for _, _, own in volume_names(spec) for name in own})
        found = (await self._volumes.FindVolumes(FindVolumesRequest(project=project, names=names))).volumes
        admission.check_volumes(spec, {volume.name: volume for volume in found})
        return Shelf(found)

    async def plan(self, request: pb.PlanRunRequest, caller: Caller) -> pb.RunPlan:
        """That of a service is its first group's, or that of a group which can never start."""
        plans: list[pb.RunPlan] = []
        whole = request.spec
        for spec in [member_spec(whole, 0)] if whole.HasField("sweep") else parts_of(whole):
            part = pb.PlanRunRequest(project=request.project, spec=spec, max_offers=request.max_offers * (not plans))
            plans.append(await self._plan_part(part, caller))
        return next((plan for plan in plans if plan.refusal), plans[0])

    async def _plan_part(self, request: pb.PlanRunRequest, caller: Caller) -> pb.RunPlan:
        spec, shelf = request.spec, await self.checked_volumes(request.project, request.spec)
        estate = await self._hosts.current()
        shape = shelf.resolve(
            specs.shape_of(spec, request.project, caller.name, admin=caller.admin).SerializeToString()
        )
        plan = pb.RunPlan(candidates=islice(verdicts.candidates(shape, estate), MAX_CANDIDATES))
        best = estate.known[plan.candidates[0].placement.instance_id] if plan.candidates else None
        if best and not spec.image and (key := eligibility.container_key(shape, best)):
            plan.container_reason = f"`{key}` needs a container"
        fits, problem = estate.roster.survey(shape).fits_ever, ""
        rents = shape.may_rent and request.project in self._around.renting_projects
        try:
            if rents and not ordering.obstacle(shape) and (request.max_offers or not fits):
                quote = await self._quote(request, shape, OFFERS_PATIENCE if fits else LAST_RESORT_PATIENCE)
                plan.rents, plan.fleet, problem = not quote.refusal, quote.fleet, quote.refusal
                if quote.offers.sources:
                    plan.offers.CopyFrom(quote.offers)
                    del plan.offers.offers[request.max_offers :]
            elif request.max_offers and shape.may_rent and not (rents or spec.fleets or spec.volumes):
                search = ListOffersRequest(project=request.project, filter=specs.offer_filter_of(spec))
                search.page_size = request.max_offers
                plan.offers.CopyFrom(
                    await self._offers.FindOffers(FindOffersRequest(search=search), timeout=OFFERS_PATIENCE)
                )
        except grpc.RpcError:  # a run that fits a host must not depend on the offers service
            plan.offers_problem, plan.rents = "The offers service did not answer", rents
        if not (fits or plan.rents):
            plan.refusal = verdicts.refusal(shape, estate, problem, rents=rents)
        return plan

    async def _quote(self, request: pb.PlanRunRequest, shape: Shape, patience: float) -> Quote:
        on_hand = ordering.on_hand(self._hosts.estate.roster.survey(shape).groups, lambda *_: False)
        asked = QuoteOrderRequest(
            spec=ordering.order_for(request.spec, shape, on_hand, self._policy), max_offers=request.max_offers or 1
        )
        quote: Quote = await self._instances.QuoteOrder(asked, timeout=patience)
        return quote
