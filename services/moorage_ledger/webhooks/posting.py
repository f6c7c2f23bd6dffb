"""Makes one try at delivering a message."""

import os
import socket
from collections.abc import Sequence
from typing import Any

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.ledger.v1.webhooks_pb2 import WebhookSpec
from moorage_chassis.world import World
from moorage_ledger.webhooks import letters, retries, targets
from moorage_ledger.webhooks.retries import Outcome
from moorage_ledger.webhooks.targets import Network

TIMEOUT = 10


async def post(spec: WebhookSpec, event: Event, allowed: Sequence[Network], world: World) -> Outcome:
    """An outcome quotes neither the library's errors, which hold the URL, nor what the receiver wrote."""
    import aiohttp  # most servers have no webhook

    refusals: list[str] = []

    def open_socket(found: tuple[Any, ...]) -> socket.socket:
        """The address is judged as it is dialled, so a name cannot resolve to another after its check."""
        family, kind, protocol, _, address = found
        if refusal := targets.refusal_of(address[0], allowed):
            refusals.append(refusal)
            raise OSError(refusal)
        return socket.socket(family, kind, protocol)

    body = letters.body_of(event)
    headers = letters.headers_for(event.id, body, spec.secret, world.now())
    connector = aiohttp.TCPConnector(socket_factory=open_socket)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(TIMEOUT)) as session,
            session.post(spec.url, data=body, headers=headers, allow_redirects=False) as reply,
        ):
            return retries.outcome_of(reply.status, reply.headers.get("retry-after", ""))
    except TimeoutError:
        why = f"It did not answer within {TIMEOUT}s"
    except aiohttp.ClientConnectorDNSError:
        why = "Its host's name cannot be resolved"
    except aiohttp.ClientConnectorCertificateError:
        why = "Its certificate is not trusted"
    except aiohttp.ClientSSLError:
        why = "Its TLS handshake failed"
    except aiohttp.ClientConnectorError as error:
        cause = f": {os.strerror(error.errno)}" if error.errno else ""
        why = refusals[0] if refusals and not cause else f"It cannot be reached{cause}"
    except ValueError:
        why = "Its URL cannot be used"
    except (aiohttp.ClientError, OSError):
        why = "It did not answer in HTTP"
    return Outcome(False, why)
