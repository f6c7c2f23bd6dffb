"""AWS's protocols: who signed a request, what it asks, and how the answer is written."""

import json
import re
from typing import NamedTuple
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.support.simulated.faults import Fault

_AUTHORIZATION = re.compile(r"Credential=(\w+)/\d+/([\w-]+)/(\w+)/aws4_request, SignedHeaders=(\S+), Signature=(\w+)")
_UNRECOGNIZED = {
    "ec2": ("AuthFailure", 401),
    "sts": ("InvalidClientTokenId", 403),
    "servicequotas": ("UnrecognizedClientException", 400),
}
_EXPIRED = {
    "ec2": ("RequestExpired", 400),
    "sts": ("ExpiredToken", 403),
    "servicequotas": ("ExpiredTokenException", 400),
}


class Call(NamedTuple):
    service: str
    region: str
    key: str
    action: str
    params: dict
    headers: dict
    body: bytes

    @classmethod
    def read(cls, headers, body):
        key, region, service, _, _ = _AUTHORIZATION.search(headers["Authorization"]).groups()
        if target := headers.get("X-Amz-Target"):
            return cls(service, region, key, target.rpartition(".")[2], json.loads(body), headers, body)
        params = dict(parse_qsl(body.decode(), keep_blank_values=True))
        return cls(service, region, key, params["Action"], params, headers, body)

    def is_signed_with(self, secret):
        *_, signed, signature = _AUTHORIZATION.search(self.headers["Authorization"]).groups()
        headers = {name: self.headers[name] for name in signed.split(";")}
        request = AWSRequest("POST", f"http://{self.headers['Host']}/", headers, self.body)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials(self.key, secret), self.service, self.region)
        return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request) == signature

    def unrecognized(self):
        return Fault(*_UNRECOGNIZED[self.service])

    def expired(self):
        return Fault(*_EXPIRED[self.service])

    def refusal(self, fault):
        if self.service == "servicequotas":
            return fault.status, json.dumps({"__type": fault.code, "message": fault.message})
        error = f"<Error><Code>{fault.code}</Code><Message>{escape(fault.message)}</Message></Error>"
        if self.service == "sts":
            return fault.status, f"<ErrorResponse>{error}</ErrorResponse>"
        return fault.status, f"<Response><Errors>{error}</Errors><RequestID>0</RequestID></Response>"


def identity(account):
    result = f"<GetCallerIdentityResult><Account>{account}</Account></GetCallerIdentityResult>"
    return 200, f"<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>"


def quota(quotas, code):
    if code not in quotas:
        raise Fault("NoSuchResourceException")
    return 200, json.dumps({"Quota": {"QuotaCode": code, "Value": quotas[code]}})
