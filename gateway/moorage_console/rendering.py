"""Templates, and the words that they may use."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

import jinja2
import yaml
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from markupsafe import Markup, escape

from moorage import units
from moorage.api.common.v1.roles_pb2 import Role
from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.cli import describe, describe_batch
from moorage.wire.console import ROOT
from moorage.wire.nodes import groups_of, node_count
from moorage.wire.times import as_datetime
from moorage_console.assets import STATIC


def path_in(project: str, *steps: str) -> str:
    return "/".join((f"{ROOT}/projects", *(quote(step, safe="") for step in (project, *steps))))


def _prose(text: str) -> Markup:
    """The server's messages have names between backticks."""
    parts = re.split(r"`([^`\n]+)`", text)
    return Markup().join(Markup("<code>%s</code>") % part if at % 2 else escape(part) for at, part in enumerate(parts))


def _word(message: Any, field: str) -> str:
    """The name of an enum field's value, without the prefix that all of them have."""
    kind = message.DESCRIPTOR.fields_by_name[field].enum_type
    value = kind.values_by_number.get(getattr(message, field))
    prefix = kind.values[0].name.lower().removesuffix("unspecified")
    return str(value.name.lower().removeprefix(prefix)) if value and value.number else ""


def _ago(time: Timestamp) -> str:
    """In one unit, so that a table does not flicker."""
    span = datetime.now(UTC) - as_datetime(time)
    if abs(span) < timedelta(seconds=10):
        return "just now"
    amount = re.split(r"(?<=\D)", units.format_duration(abs(span)))[0]
    return f"{amount} ago" if span > timedelta() else f"in {amount}"


def _money(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else units.spent(amount)


def _kind(spec: RunSpec) -> str:
    fields = ("service", "dev_environment", "sweep")
    return next((field.replace("_", " ") for field in fields if spec.HasField(field)), "task")  # type: ignore[arg-type]


def _gpus(run: Run) -> str:
    placements = [job.attempt.placement for job in run.jobs if job.attempt.placement.gpu_ids]
    names = "/".join(dict.fromkeys(each.gpu_name for each in placements))
    return f"{sum(len(each.gpu_ids) for each in placements)} \N{MULTIPLICATION SIGN} {names}" if placements else ""


def _lasted(run: Run) -> str:
    if run.jobs and not run.HasField("deployment"):
        return describe.running_time(describe.attempt_of(run))
    end = as_datetime(run.finish_time) if run.HasField("finish_time") else datetime.now(UTC)
    return units.format_duration(end - as_datetime(run.submit_time))


def _as_yaml(message: Message) -> str:
    fields = MessageToDict(message, preserving_proto_field_name=True)
    fields = {key: value for key, value in fields.items() if value or key not in ("resources", "venue")}
    return yaml.dump(fields, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=10_000)


templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(ROOT=ROOT, STATIC=STATIC, Role=Role, describe=describe, batch=describe_batch)
templates.globals.update({each.__name__: each for each in (path_in, groups_of, node_count)})
_FILTERS = (
    _prose,
    _word,
    _ago,
    _money,
    _kind,
    _gpus,
    _lasted,
    _as_yaml,
    units.count_of,
    units.capitalized,
    units.dollars,
)
templates.filters.update({each.__name__.lstrip("_"): each for each in _FILTERS})
templates.filters.update(gb=units.format_gb, duration=units.format_duration)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # unsorted, so that series keep their order
