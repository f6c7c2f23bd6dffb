"""Turns whatever Google's libraries raise, and what operations report, into a CloudError."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from google.api_core.exceptions import GoogleAPICallError
from google.auth import exceptions as auth

from moorage_clouds.contract import Cause, Machine, State
from moorage_clouds.errors import CloudError, Denied, NoQuota, Refused, SoldOut, Unsure

# A reply writes `quotaExceeded` where an operation writes `QUOTA_EXCEEDED`, so reasons are compared without either.
_THROTTLED = {"ratelimitexceeded", "userratelimitexceeded", "resourceoperationrateexceeded"}
_KINDS: dict[type[CloudError], set[str]] = {
    SoldOut: {"zoneresourcepoolexhausted", "zoneresourcepoolexhaustedwithdetails", "resourcepoolexhausted"},
    NoQuota: {"quotaexceeded"},
    Unsure: {"aborted", "resourceinusebyanotherresource", "resourcenotready"},
}
# The TPU API has one code for all that runs out, and reservations have none of their own.
_WORDS: dict[type[CloudError], str] = {
    SoldOut: r"no more capacity|insufficient capacity|stockout|reservation.* not have (enough|available) resources",
    NoQuota: r"quota limit|permission to submit requests for accelerator type",
}
_CAUSES = {SoldOut: Cause.SOLD_OUT, NoQuota: Cause.NO_QUOTA}


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except CloudError:
        raise
    except GoogleAPICallError as error:
        raise _of_reply(error) from None
    except Exception as error:  # the libraries also let through errors of their parsers and credential sources
        raise _of_no_reply(error) from None


def is_throttling(error: GoogleAPICallError) -> bool:
    return bool(_plain(_reasons_of(error)) & _THROTTLED)


def is_duplicate(error: GoogleAPICallError) -> bool:
    return "alreadyexists" in _plain(_reasons_of(error))


def classified(status: int, reasons: list[str], message: str) -> CloudError:
    phrase = f"{_first_sentence(message) or 'the call failed'} ({reasons[0][:60] if reasons else status})"
    if _plain(reasons) & _THROTTLED:
        return Unsure("GCP is throttling this project's calls")
    for kind, known in _KINDS.items():
        if _plain(reasons) & known:  # before the status, since a zone that is sold out answers 503, and a quota 403
            return kind(phrase)
    for kind, words in _WORDS.items():
        if re.search(words, message, re.IGNORECASE):
            return kind(phrase)
    if status == HTTPStatus.UNAUTHORIZED:
        return Denied("GCP does not accept the credentials")
    if status == HTTPStatus.FORBIDDEN:
        return Denied(phrase)
    is_passing = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return Refused(phrase) if 400 <= status < 500 and not is_passing else Unsure(phrase)


def as_final(failure: CloudError) -> Refused:
    """An operation that has failed made nothing, and its request id would only bring the same answer."""
    return failure if isinstance(failure, Refused) else Refused(str(failure))


def never_started(machine_id: str, failure: CloudError, *, is_listed: bool) -> Machine:
    cause = next((cause for kind, cause in _CAUSES.items() if isinstance(failure, kind)), Cause.OTHER)
    return Machine(machine_id, State.ENDING if is_listed else State.GONE, cause=cause, reason=str(failure))


def _of_reply(error: GoogleAPICallError) -> CloudError:
    return classified(error.code or 500, _reasons_of(error), str(_body_of(error).get("message", "")))


def _body_of(error: GoogleAPICallError) -> dict[str, object]:
    """The error's own text has the URL too, and may be a proxy's page."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return dict(error.response.json()["error"])
    return {}


def _reasons_of(error: GoogleAPICallError) -> list[str]:
    body = _body_of(error)
    lists = (each for each in (body.get("errors"), body.get("details")) if isinstance(each, list))
    reasons = [entry.get("reason") for entries in lists for entry in entries if isinstance(entry, dict)]
    return [str(reason) for reason in (*reasons, body.get("status")) if reason]


def _plain(reasons: Iterable[str]) -> set[str]:
    return {reason.replace("_", "").lower() for reason in reasons}


def _of_no_reply(error: Exception) -> CloudError:
    """Uses no error's text, which can quote a proxy's password or a credential program's output."""
    kind = type(error).__name__
    if isinstance(error, auth.DefaultCredentialsError):
        return Denied("the server's environment has no GCP credentials that can be read")
    if isinstance(error, auth.RefreshError | auth.OAuthError) and not error.retryable:
        return Denied("Google gives no token for the credentials: they are revoked or expired, or the clock is wrong")
    if isinstance(error, OSError | auth.TransportError | auth.TimeoutError):
        return Unsure(f"GCP did not answer ({kind})")
    return Unsure(f"the call to GCP failed ({kind})")


def _first_sentence(message: str) -> str:
    return re.split(r"\.\s|;\s|\n", message, maxsplit=1)[0][:240].rstrip(". ")
