"""Decides what a webhook's message says, and signs it as Standard Webhooks specifies."""

import base64
import hmac
import html
import json
from datetime import datetime

from google.protobuf.json_format import MessageToDict

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.common.v1.states_pb2 import Occasion
from moorage.wire.webhook_secrets import key_of

MAX_TEXT = 1000
TEST = "test"


def body_of(event: Event) -> bytes:
    """Slack reads `text` and `unfurl_links`, and passes over the rest."""
    letter = {
        "type": Occasion.Enum.Name(event.occasion) if event.occasion else TEST,
        "timestamp": event.time.ToJsonString(),
        "text": text_of(event),
        "unfurl_links": False,
        "data": MessageToDict(event, preserving_proto_field_name=True),
    }
    return json.dumps(letter).encode()


def text_of(event: Event) -> str:
    """One line, in which nothing that a user wrote can mention somebody or disguise a link."""
    goes_on = event.occasion == Occasion.run_end and event.status == "pending"  # its message says how that time ended
    status = f" ({event.status})" * bool(event.status and not goes_on)
    line = " ".join(f"[{event.project}] {event.target.kind} `{event.target.name}`{status}: {event.message}".split())
    line = line if len(line) <= MAX_TEXT else line[: MAX_TEXT - 3] + "..."
    # Chats that copy Slack's format also act on a bare `@here`, and on Markdown's links.
    return html.escape(line, quote=False).replace("@", "@\N{ZERO WIDTH SPACE}").replace("](", "] (")


def headers_for(message_id: str, body: bytes, secret: str, now: datetime) -> dict[str, str]:
    """The time is that of the try, so that a receiver can refuse a message that is played back later."""
    seconds = str(int(now.timestamp()))
    signature = hmac.digest(key_of(secret), f"{message_id}.{seconds}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "user-agent": "Moorage",
        "webhook-id": message_id,
        "webhook-timestamp": seconds,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
