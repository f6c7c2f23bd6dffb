"""The filters whose configuration changes while connections stay open: tokens, members and rate limits."""

import json
import re
from datetime import timedelta
from typing import Any, NamedTuple

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.rbac import v3 as rules
from envoy_data_plane.envoy.config.route import v3 as route
from envoy_data_plane.envoy.extensions.common.ratelimit import v3 as ratelimit
from envoy_data_plane.envoy.extensions.filters.http.jwt_authn import v3 as jwt
from envoy_data_plane.envoy.extensions.filters.http.local_ratelimit import v3 as local_ratelimit
from envoy_data_plane.envoy.extensions.filters.http.rbac import v3 as rbac
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any as Packed
from envoy_data_plane.google.protobuf import Empty
from jwt.utils import base64url_encode

from moorage_chassis.rpc import tokens
from moorage_proxy.landscape import Members
from moorage_proxy.resources.packing import NAMESPACE, cached, cached_few, resource
from moorage_proxy.steering.snapshot import Kind, Resource

TOKENS, MEMBERS, RATES = "tokens", "members", "rates"
TYPES: dict[str, Any] = {TOKENS: jwt.JwtAuthentication, MEMBERS: rbac.Rbac, RATES: local_ratelimit.LocalRateLimit}
REQUIRED, REMOVED = "required", "removed"
REVOKED = "revoked"
LIMIT_KEY, CALLER_KEY = "limit", "caller"
CACHED_TOKENS = 10_000
TRACKED_CALLERS = 10_000
# Long, so that a whole number of tokens can stand for a fractional rate. Envoy refills evenly.
FILL_INTERVAL = timedelta(seconds=3600)

# Claims go to headers, since copying them to metadata costs a tenth of a request.
USER_HEADER, TOKEN_HEADER = "x-moorage-user", "x-moorage-token-id"
IDS_IN_A_PATTERN = 500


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
def token_filter(keys: tuple[tuple[str, bytes], ...]) -> Resource:
    described = [
        {"kty": "OKP", "crv": "Ed25519", "alg": tokens.ALGORITHM, "kid": key_id, "x": base64url_encode(key).decode()}
        for key_id, key in keys
    ]
    shared: dict[str, Any] = {
        "issuer": tokens.ISSUER,
        "audiences": [tokens.Kind.USER.value],
        "local_jwks": core.DataSource(inline_string=json.dumps({"keys": described})),
        "from_headers": [jwt.JwtHeader(name="Authorization", value_prefix=f"{word} ") for word in ("Bearer", "bearer")],
        "jwt_cache_config": jwt.JwtCacheConfig(jwt_cache_size=CACHED_TOKENS),
        "clock_skew_seconds": 1,
    }
    claims = [jwt.JwtClaimToHeader(USER_HEADER, "sub"), jwt.JwtClaimToHeader(TOKEN_HEADER, "jti")]
    either = [jwt.JwtRequirement(provider_name=REMOVED), jwt.JwtRequirement(allow_missing_or_failed=Empty())]
    config = jwt.JwtAuthentication(
        providers={
            # The route removes this one, after the rate limits have seen it.
            REQUIRED: jwt.JwtProvider(forward=True, claim_to_headers=claims, **shared),
            # A public service gets any other `Authorization` header.
            REMOVED: jwt.JwtProvider(**shared),
        },
        requirement_map={
            REQUIRED: jwt.JwtRequirement(provider_name=REQUIRED),
            REMOVED: jwt.JwtRequirement(requires_any=jwt.JwtRequirementOrList(requirements=either)),
        },
    )
    return _filter(TOKENS, config)


@cached_few
def member_filter(members: Members) -> Resource:
    policies = {}
    if members.revoked:
        anything = [rules.Permission(any=True)]
        policies[REVOKED] = rules.Policy(permissions=anything, principals=[_among(TOKEN_HEADER, members.revoked)])
    for project, user_ids in members.by_project:
        guarded = rules.SourcedMetadata(
            metadata_matcher=metadata_is("project", project), metadata_source=rules.MetadataSource.ROUTE
        )
        policies[f"stranger to {project}"] = rules.Policy(
            permissions=[rules.Permission(sourced_metadata=guarded)],
            principals=[rules.Principal(not_id=_among(USER_HEADER, user_ids))],
        )
    return _filter(MEMBERS, rbac.Rbac(rules=rules.Rbac(action=rules.RbacAction.DENY, policies=policies)))


@cached_few
def rate_filter(buckets: tuple[Bucket, ...]) -> Resource:
    """One filter has all buckets. On routes, they would be refilled whenever any service woke."""
    always = core.RuntimeFractionalPercent(default_value=types.FractionalPercent(numerator=100))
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


def _among(header: str, ids: tuple[str, ...]) -> rules.Principal:
    """As patterns, since Envoy would compare a list's entries one by one."""
    parts = (ids[at : at + IDS_IN_A_PATTERN] for at in range(0, len(ids), IDS_IN_A_PATTERN))
    patterns = [matcher.RegexMatcher(regex="|".join(map(re.escape, part))) for part in parts]
    matches = [route.HeaderMatcher(header, string_match=matcher.StringMatcher(safe_regex=each)) for each in patterns]
    choices = [rules.Principal(header=match) for match in matches]
    return (
        rules.Principal(or_ids=rules.PrincipalSet(choices))
        if ids
        else rules.Principal(not_id=rules.Principal(any=True))
    )


def _filter(name: str, config: Any) -> Resource:
    return resource(Kind.FILTER, name, core.TypedExtensionConfig(name=name, typed_config=Packed.pack(config)))
