"""The filters whose configuration changes while connections stay open: tokens, members and rate limits."""

import json
import re
from datetime import timedelta
from http import HTTPStatus
from typing import Any, NamedTuple

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.rbac import v3 as rules
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.common.ratelimit import v3 as ratelimit
from envoy_data_plane.envoy.extensions.filters.http.fault import v3 as fault
from envoy_data_plane.envoy.extensions.filters.http.jwt_authn import v3 as jwt
from envoy_data_plane.envoy.extensions.filters.http.local_ratelimit import v3 as local_ratelimit
from envoy_data_plane.envoy.extensions.filters.http.rbac import v3 as rbac
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.google.protobuf import Empty
from jwt.utils import base64url_encode

from moorage_chassis.rpc import tokens
from moorage_proxy.resources.packing import NAMESPACE, cached, cached_few, resource
from moorage_proxy.steering.snapshot import Kind, Resource

TOKENS, REVOKED, RATES = "tokens", "revoked", "rates"
TYPES: dict[str, list[Any]] = {
    TOKENS: [jwt.JwtAuthentication],
    REVOKED: [fault.HttpFault, rbac.Rbac],
    RATES: [local_ratelimit.LocalRateLimit],
}
ANYBODY = "anybody"
LIMIT_KEY, CALLER_KEY = "limit", "caller"
CACHED_TOKENS = 10_000
TRACKED_CALLERS = 10_000
# Long, so that a whole number of tokens can stand for a fractional rate. Envoy refills evenly.
FILL_INTERVAL = timedelta(seconds=3600)

# Copying claims to metadata would cost a tenth of a request.
TOKEN_HEADER = "x-moorage-token-id"
IDS_IN_A_PATTERN = 500

_ALWAYS = types.FractionalPercent(numerator=100)


class Bucket(NamedTuple):
    limit: str
    by_header: bool
    rps: float
    burst: int


def metadata_is(key: str, value: str) -> matcher.MetadataMatcher:
    return matcher.MetadataMatcher(
        filter=NAMESPACE,
        path=[matcher.MetadataMatcherPathSegment(key=key)],
        value=matcher.ValueMatcher(string_match=matcher.StringMatcher(exact=value)),
    )


@cached_few
def token_filter(
    keys: tuple[tuple[str, bytes], ...], members: tuple[tuple[str, tuple[str, ...]], ...], *, any_revoked: bool
) -> Resource:
    """It has a requirement for each project, named as `members_of` says."""
    described = [
        {"kty": "OKP", "crv": "Ed25519", "alg": tokens.ALGORITHM, "kid": key_id, "x": base64url_encode(key).decode()}
        for key_id, key in keys
    ]
    shared: dict[str, Any] = {
        "issuer": tokens.ISSUER,
        "local_jwks": core.DataSource(inline_string=json.dumps({"keys": described})),
        # Envoy finds a prefix anywhere, so this takes `Bearer` and `bearer` with one search.
        "from_headers": [jwt.JwtHeader(name="Authorization", value_prefix="earer ")],
        "jwt_cache_config": jwt.JwtCacheConfig(jwt_cache_size=CACHED_TOKENS),
        "clock_skew_seconds": 1,
    }
    providers = {
        # The route removes the token, after the rate limits have seen it. No audiences at all would admit everybody.
        members_of(project): jwt.JwtProvider(
            audiences=list(user_ids or ["nobody"]),
            forward=True,
            claim_to_headers=[jwt.JwtClaimToHeader(TOKEN_HEADER, "jti")] * any_revoked,
            **shared,
        )
        for project, user_ids in members
    }
    requirements = {name: jwt.JwtRequirement(provider_name=name) for name in providers}
    # A public service gets any `Authorization` header but one of these tokens.
    providers[ANYBODY] = jwt.JwtProvider(**shared)
    either = [jwt.JwtRequirement(provider_name=ANYBODY), jwt.JwtRequirement(allow_missing_or_failed=Empty())]
    requirements[ANYBODY] = jwt.JwtRequirement(requires_any=jwt.JwtRequirementOrList(requirements=either))
    return _filter(TOKENS, jwt.JwtAuthentication(providers=providers, requirement_map=requirements))


def members_of(project: str) -> str:
    return f"members of {project}"


@cached_few
def revocation_filter(revoked: tuple[str, ...]) -> Resource:
    """Envoy's fault filter costs half of what its RBAC filter does, but takes only one pattern."""
    parts = [revoked[at : at + IDS_IN_A_PATTERN] for at in range(0, len(revoked) or 1, IDS_IN_A_PATTERN)]
    patterns = [matcher.RegexMatcher(regex=_any_of(part) if part else "none") for part in parts]
    matches = [
        route.HeaderMatcher(TOKEN_HEADER, string_match=matcher.StringMatcher(safe_regex=each)) for each in patterns
    ]
    if len(matches) == 1:
        abort = fault.FaultAbort(http_status=HTTPStatus.UNAUTHORIZED.value, percentage=_ALWAYS)
        return _filter(REVOKED, fault.HttpFault(abort=abort, headers=matches))
    policy = rules.Policy([rules.Permission(any=True)], [rules.Principal(header=match) for match in matches])
    return _filter(REVOKED, rbac.Rbac(rules=rules.Rbac(action=rules.RbacAction.DENY, policies={REVOKED: policy})))


@cached_few
def rate_filter(buckets: tuple[Bucket, ...]) -> Resource:
    """One filter has all buckets. On routes, they would be refilled whenever any service woke."""
    always = core.RuntimeFractionalPercent(default_value=_ALWAYS)
    head = local_ratelimit.LocalRateLimit(
        stat_prefix=RATES,
        filter_enabled=always,
        filter_enforced=always,
        token_bucket=types.TokenBucket(max_tokens=1 << 31, tokens_per_fill=1 << 31, fill_interval=timedelta(seconds=1)),
        always_consume_default_token_bucket=False,
        rate_limited_as_resource_exhausted=True,
        max_dynamic_descriptors=TRACKED_CALLERS,
    )
    packed = Packed.pack(head)
    packed.value += b"".join(map(_descriptors, buckets))
    return resource(Kind.FILTER, RATES, core.TypedExtensionConfig(name=RATES, typed_config=packed))


@cached
def _descriptors(bucket: Bucket) -> bytes:
    """Callers that lack the header share one bucket."""
    per_fill = round(bucket.rps * FILL_INTERVAL.total_seconds())
    size = types.TokenBucket(max_tokens=bucket.burst + 1, tokens_per_fill=per_fill, fill_interval=FILL_INTERVAL)
    limit = ratelimit.RateLimitDescriptorEntry(key=LIMIT_KEY, value=bucket.limit)
    anybody = ratelimit.RateLimitDescriptorEntry(key=CALLER_KEY if bucket.by_header else "remote_address")
    shapes = [[limit, anybody], [limit]] if bucket.by_header else [[limit, anybody]]
    descriptors = [ratelimit.LocalRateLimitDescriptor(entries=entries, token_bucket=size) for entries in shapes]
    return bytes(local_ratelimit.LocalRateLimit(descriptors=descriptors))


def _any_of(ids: tuple[str, ...]) -> str:
    """Anywhere, since two tokens in one request leave two ids."""
    return f".*(?:{'|'.join(map(re.escape, ids))}).*"


def _filter(name: str, config: Any) -> Resource:
    return resource(Kind.FILTER, name, core.TypedExtensionConfig(name=name, typed_config=Packed.pack(config)))
