"""Turns whatever boto3 raises into a CloudError."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.exceptions import ClientError

from moorage_clouds.errors import CloudError, Denied, NoQuota, Refused, SoldOut, Unsure

THROTTLED = frozenset(
    {"RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException", "EC2ThrottledException"}
)
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
_UNRECOGNIZED = {
    "AuthFailure",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_FORBIDDEN = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}
_KINDS: dict[type[CloudError], set[str]] = {
    Denied: {"AuthFailure.ServiceLinkedRoleCreationNotPermitted", "Blocked", "OptInRequired", "PendingVerification"},
    SoldOut: {
        "InsufficientCapacity",
        "InsufficientFreeAddressesInSubnet",
        "InsufficientHostCapacity",
        "InsufficientInstanceCapacity",
        "InsufficientReservedInstanceCapacity",
        "InsufficientVolumeCapacity",
        "ReservationCapacityExceeded",
        "SpotMaxPriceTooLow",
        "UnfulfillableCapacity",
        "Unsupported",  # the type, in that zone
    },
    NoQuota: {
        "AddressLimitExceeded",
        "InstanceLimitExceeded",
        "MaxSpotInstanceCountExceeded",
        "NetworkInterfaceLimitExceeded",
        "VcpuLimitExceeded",
        "VolumeLimitExceeded",
    },
    Unsure: {
        # Still in use, or on its way to another state.
        "DependencyViolation",
        "IncorrectInstanceState",
        "IncorrectSpotRequestState",
        "IncorrectState",
        "InvalidIPAddress.InUse",
        "InvalidPlacementGroup.InUse",
        "RequestTimeout",
        "VolumeInUse",
        # Made or seen a moment ago, and not yet known to every part of EC2.
        "InvalidAllocationID.NotFound",
        "InvalidGroup.NotFound",
        "InvalidInstanceID.NotFound",
        "InvalidNetworkInterfaceID.NotFound",
        "InvalidPlacementGroup.Unknown",
        "InvalidSecurityGroupID.NotFound",
        "InvalidSpotInstanceRequestID.NotFound",
        "InvalidVolume.NotFound",
    },
}
_NO_CREDENTIALS = (exceptions.NoCredentialsError, exceptions.PartialCredentialsError)
_LOGGED_OUT = (
    exceptions.LoginError,
    exceptions.NoAuthTokenError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)
_BAD_SOURCE = (
    exceptions.ConfigNotFound,
    exceptions.ConfigParseError,
    exceptions.CredentialRetrievalError,
    exceptions.InvalidConfigError,
    exceptions.ProfileNotFound,
    exceptions.RefreshWithMFAUnsupportedError,
    exceptions.UnknownCredentialError,
)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except CloudError:
        raise
    except ClientError as error:
        raise _of_reply(error) from None  # its text can hold what the phrase leaves out
    except Exception as error:  # botocore also lets through errors of its parsers and its credential sources
        raise _of_no_reply(error) from error


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if code_of(error) not in codes:
            raise


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code") or ""


def message_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Message") or ""


def _of_reply(error: ClientError) -> CloudError:
    code, action = code_of(error), error.operation_name
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    if code in THROTTLED:
        return Unsure(f"AWS is throttling {action}")
    if code in _EXPIRED:
        return Denied(f"the credentials have expired, or the server's clock is wrong ({code})")
    if code in _UNRECOGNIZED:
        return Denied(f"AWS does not accept the credentials, or the region is not enabled ({code})")
    if code in _FORBIDDEN:
        # One call can need several permissions, as RunInstances needs iam:PassRole.
        needed = re.search(r"not authorized to perform: ([\w:-]+)", message_of(error))
        return Denied(f"the credentials lack the permission {needed[1] if needed else action} ({code})")
    phrase = f"{_first_sentence(message_of(error)) or f'{action} failed'} ({code or status})"
    for kind, codes in _KINDS.items():
        if code in codes:  # before the status, since a zone that is sold out answers 500
            return kind(phrase)
    if status in (401, 403):
        return Denied(phrase)
    return Refused(phrase) if 400 <= status < 500 and status not in (408, 429) else Unsure(phrase)


def _of_no_reply(error: Exception) -> CloudError:
    """Uses no error's text, which can quote a proxy's password or a credential program's output."""
    kind = type(error).__name__
    if isinstance(error, _NO_CREDENTIALS):
        return Denied("the server's environment has no AWS credentials")
    if isinstance(error, _LOGGED_OUT):
        return Denied(f"the server's AWS login is missing or has expired ({kind})")
    if isinstance(error, _BAD_SOURCE) or kind == "RefreshNonRecoverableWhenCredentialsExpiredError":  # not in the stubs
        return Denied(f"the server's AWS credentials cannot be loaded ({kind})")
    if isinstance(error, exceptions.ParamValidationError | exceptions.InvalidRegionError):
        return Refused(f"the request is not one that AWS takes ({kind})")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return Unsure(f"AWS did not answer ({kind})")
    return Unsure(f"the call to AWS failed ({kind})")


def _first_sentence(message: str) -> str:
    sentence = re.split(r"\.\s|\n|Encoded authorization", message, maxsplit=1)[0]
    return sentence[:200].rstrip(". ")
