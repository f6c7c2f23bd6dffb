"""What makes a GatewaySpec valid, but for its certificate, which only the server opens."""

from __future__ import annotations

import re

from moorage.api.proxy.v1.gateways_pb2 import GatewaySpec
from moorage.errors import Violation
from moorage.wire.spec_rules import NAME, NAME_RULE

DEFAULT_NAME = "default"
# With the longest run's name before it, a host name is still within 253 characters.
MAX_DOMAIN = 200

_PROJECT = re.compile(r"\$\{\{ *run\.project_name *}}")
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = re.compile(rf"(?:{_LABEL}\.)*(?![0-9]+$){_LABEL}")


def domain_of(spec: GatewaySpec, project: str) -> str:
    return _PROJECT.sub(project, spec.domain).lower().removeprefix("*.").removesuffix(".")


def violations_of_gateway(spec: GatewaySpec, project: str = "main") -> list[Violation]:
    problems = []
    if spec.name and not NAME.fullmatch(spec.name):
        problems.append(Violation("name", NAME_RULE))
    if not (domain := domain_of(spec, project)):
        problems.append(Violation("domain", "is required"))
    elif len(domain) > MAX_DOMAIN or not _DOMAIN.fullmatch(domain):
        rule = f"must be a DNS name of up to {MAX_DOMAIN} ASCII characters, such as `example.com`, without a port"
        problems.append(Violation("domain", rule))
    elif f".{domain}".endswith(".localhost"):
        problems.append(Violation("domain", "cannot be under `localhost`, where every service has a name already"))
    return problems
