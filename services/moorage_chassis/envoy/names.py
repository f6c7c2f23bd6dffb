"""The static clusters that every Envoy has, and the statistics that it reports."""

PROXY_CLUSTER = "proxy"
RELAY_CLUSTER = "relay"

SERVICE_PREFIX = "svc_"
REACH_PREFIX = "reach_"

REPORT_EVERY = 1.0
# Each try at a request ends in exactly one of these, so the requests are their sum less the retries.
TRIES = (
    "upstream_rq_total",
    "upstream_rq_pending_failure_eject",
    "upstream_rq_pending_overflow",
    "upstream_rq_cancelled",
    "upstream_cx_none_healthy",
)
RETRIES = "upstream_rq_retry"
UNDER_WAY = ("upstream_rq_active", "upstream_rq_pending_active")
LATENCY = "upstream_rq_time"
HEALTHY = "membership_healthy"
LATENCY_BOUNDS_MS = (*(step * 10**power for power in range(6) for step in (1, 1.5, 2, 3, 5, 7)), 1e6, 4e6)
