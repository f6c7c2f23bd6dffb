"""The limits of every Envoy's connections."""

from datetime import timedelta

HEADERS_TIMEOUT = timedelta(seconds=30)
# Envoy refuses streams past 1,024 by default, and every agent and follower holds some open.
MAX_STREAMS = 1_000_000
STREAM_WINDOW = 2 << 20
# A stream whose reader has stalled keeps its share of this, which must not run out.
CONNECTION_WINDOW = (1 << 31) - 1
