"""The limits of every Envoy's connections."""

from datetime import timedelta

HEADERS_TIMEOUT = timedelta(seconds=30)
# Envoy drops what a closing connection has not sent after this long with no write. Its own 1 s cuts off a slow reader.
CLOSE_TIMEOUT = timedelta(seconds=10)
# Envoy refuses streams past 1,024 by default, and every agent and follower holds some open.
MAX_STREAMS = 1_000_000
STREAM_WINDOW = 2 << 20
# A stream whose reader has stalled keeps its share of this, which must not run out.
CONNECTION_WINDOW = (1 << 31) - 1
