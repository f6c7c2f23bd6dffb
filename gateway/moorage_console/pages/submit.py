"""Checks a pasted file, shows its plan, and applies it."""

import asyncio
import hashlib
import uuid
from itertools import count
from typing import Any

import grpc
from aiohttp import web

from moorage.api.instances.v1.fleets_pb2 import ApplyFleetRequest, PlanFleetRequest
from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.jobs.v1.queue_pb2 import ApplyPipelineRequest
from moorage.api.jobs.v1.runs_pb2 import ApplyRunRequest, PlanRunRequest
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.proxy.v1.gateways_pb2 import ApplyGatewayRequest, GatewaySpec, PlanGatewayRequest
from moorage.api.proxy.v1.gateways_pb2_grpc import GatewayServiceStub
from moorage.api.volumes.v1.volumes_pb2 import ApplyVolumeRequest, PlanVolumeRequest, VolumeSpec
from moorage.api.volumes.v1.volumes_pb2_grpc import VolumeServiceStub
from moorage.config.loading import Spec
from moorage.config.problems import MAX_SHOWN, key_path
from moorage.errors import FailedPrecondition
from moorage_console import pasted
from moorage_console.rendering import path_in, templates
from moorage_console.visit import Visit, explained, page, see_other

OFFERS_SHOWN = 5
EXAMPLES = ("task", "service", "sweep", "fleet", "volume")


async def editor(visit: Visit, found: pasted.Pasted | None = None, plans: list[Any] | None = None) -> web.Response:
    example = templates.get_template(f"examples/{visit.choice('example', EXAMPLES, 'task')}.yml")
    text, errors = visit.lines("text") if visit.form else f"{example.render()}\n", found.errors if found else []
    return await visit.show(
        "submit.html",
        code=400 if errors else 200,
        text=text,
        lines=text.split("\n"),
        examples=EXAMPLES,
        errors=errors[:MAX_SHOWN],
        warnings=found.warnings[:MAX_SHOWN] if found else [],
        plans=plans or [],
        planned=_digest(text),
        request_id=uuid.uuid4(),
        max_size=pasted.MAX_SIZE,
    )


async def plan(visit: Visit) -> web.Response:
    found, plans = await asyncio.to_thread(pasted.read, visit.lines("text")), []
    for document, spec in found.parts:
        try:
            plans.append(await _plan_of(visit, spec))
        except grpc.RpcError as failure:
            if not (violations := explained(failure).violations):
                raise
            findings = ((key_path(field.removeprefix("spec")), phrase) for field, phrase in violations)
            found.errors.extend(document.problems(findings))
    return await editor(visit, found, None if found.errors else plans)


async def _plan_of(visit: Visit, spec: Spec) -> Any:
    if isinstance(spec, RunSpec):
        return await visit.api.runs.PlanRun(PlanRunRequest(project=visit.project, spec=spec, max_offers=OFFERS_SHOWN))
    if isinstance(spec, FleetSpec):
        request = PlanFleetRequest(project=visit.project, spec=spec, max_offers=OFFERS_SHOWN)
        return await visit.api.fleets.PlanFleet(request)
    if isinstance(spec, VolumeSpec):
        return await VolumeServiceStub(visit.api.channel).PlanVolume(
            PlanVolumeRequest(project=visit.project, spec=spec)
        )
    return await GatewayServiceStub(visit.api.channel).PlanGateway(PlanGatewayRequest(project=visit.project, spec=spec))


async def apply(visit: Visit) -> web.Response:
    """Runs come last, since they may need the rest. Sending the same form again changes nothing more."""
    text, api, numbers = visit.lines("text"), visit.api, count()
    if visit.field("planned") != _digest(text):
        visit.failure = FailedPrecondition("The file has changed since its plan, so nothing was submitted.")
        return await plan(visit)
    found = await asyncio.to_thread(pasted.read, text)
    if found.errors:
        return await editor(visit, found)

    def terms() -> dict[str, Any]:
        seed = visit.field("request_id")
        return {"project": visit.project, "request_id": seed and _digest(f"{seed} {next(numbers)}")}

    specs, landing = [spec for _, spec in found.parts], "runs"
    for spec in specs:
        if isinstance(spec, FleetSpec):
            await api.fleets.ApplyFleet(ApplyFleetRequest(spec=spec, **terms()))
            landing = "fleets"
        elif isinstance(spec, VolumeSpec):
            await VolumeServiceStub(api.channel).ApplyVolume(ApplyVolumeRequest(spec=spec, **terms()))
            landing = "volumes"
        elif isinstance(spec, GatewaySpec):
            await GatewayServiceStub(api.channel).ApplyGateway(ApplyGatewayRequest(spec=spec, **terms()))
            landing = "services"
    run_specs = [spec for spec in specs if isinstance(spec, RunSpec)]
    alone = [spec for spec in run_specs if spec.HasField("service") or len(run_specs) == 1]
    runs = [await api.runs.ApplyRun(ApplyRunRequest(spec=spec, **terms())) for spec in alone]
    if together := [spec for spec in run_specs if spec not in alone]:
        runs += (await api.queue.ApplyPipeline(ApplyPipelineRequest(specs=together, **terms()))).runs
    if len(runs) == 1:
        return see_other(path_in(visit.project, "runs", runs[0].id))
    return see_other(path_in(visit.project, "runs" if runs else landing))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


routes = page("submit", editor, plan=plan, apply=apply)
