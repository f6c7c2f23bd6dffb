"""Sends changed and spoiled requests to every public RPC, and keeps each answer that is not clear."""

import random
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlencode

from google.api import annotations_pb2
from google.protobuf import json_format, text_format

from tests.support.fuzz.mutation import Mutator
from tests.support.fuzz.scene import METHODS

CALLERS = 16
# What takes things away comes late, so that the rest finds them. Reads in between look at what the writes have left.
LATER_STAGES = (
    r"ReportAttempts|ReportDeletion|RequeueRun|ReleaseRun",
    r"Heartbeat|DrainInstance|StopRun|UpdateUser|Remove.*|Revoke.*|Evict.*",
    r"Delete.*|Rerun.*",
    r"UpdateProject|LeaveProject",
)
LAST_STAGES = ("RotateSigningKey", "SignOut")
READS = r"List.*|Get.*|Explain.*|Scrape.*|PlanRun|ReadLogs|WatchAssignments"
REFUSALS = {
    *("INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"),
    *("PERMISSION_DENIED", "UNAUTHENTICATED", "UNIMPLEMENTED"),
}


def is_clear(answer):
    """UNAVAILABLE is not: nothing is down, and a client would repeat the request for a minute."""
    return answer.code in ("OK", "OPEN") or (answer.code in REFUSALS and answer.is_ours and bool(answer.message))


def matching(pattern):
    return [method for name, method in METHODS.items() if re.fullmatch(pattern, name)]


class Batch:
    def __init__(self, server, seed):
        self._server = server
        self._chance = random.Random(seed)
        self.codes = defaultdict(Counter)
        """By method."""
        self.unclear = {}
        """A request for each method and answer."""

    def run(self, scene, each):
        """Each method gets a valid request and `each` others, or more if it takes a large message."""
        mutator = Mutator(self._chance, scene.known)
        stages = [f"(?!({'|'.join(LATER_STAGES + LAST_STAGES)})$).*", *LATER_STAGES]
        for stage in stages:
            valid = [self._valid(scene, method) for method in matching(stage)]
            odd = [call for method in matching(stage) for call in self._odd(scene, mutator, method, each)]
            for calls in (valid, odd) if stage == stages[0] else (odd, valid):
                self._send(calls)
            if stage in (stages[0], stages[2]):
                self._send([self._valid(scene, method) for method in matching(READS)])
        for method in map(METHODS.get, LAST_STAGES):
            self._send([*self._odd(scene, mutator, method, min(each, 3)), self._valid(scene, method)])

    def never_accepted(self):
        return [name for name, codes in self.codes.items() if not codes.keys() & {"OK", "OPEN", "HTTP 200"}]

    def report(self):
        return "\n".join(f"{name}: {answer}\n    {sent}" for (name, answer), sent in sorted(self.unclear.items()))

    def _send(self, calls):
        self._chance.shuffle(calls)
        with ThreadPoolExecutor(CALLERS) as callers:
            for name, code, fault, sent in callers.map(lambda call: call(), calls):
                self.codes[name][code] += 1
                if fault:
                    self.unclear.setdefault((name, fault[:200]), re.sub(r"[^ ]{150,}", _shorten, sent)[:1500])

    def _valid(self, scene, method):
        request = scene.request(method, self._chance)
        return partial(self._call, method, [request.SerializeToString()], scene.token_for(method), [request])

    def _odd(self, scene, mutator, method, each):
        chance, token = self._chance, scene.token_for(method)
        rule = method.GetOptions().Extensions[annotations_pb2.http]
        is_large = any(field.message_type and field.message_type.fields[2:] for field in method.input_type.fields)
        for _ in range(each * (4 if is_large else 1)):
            requests = [scene.request(method, chance) for _ in range(1 + method.client_streaming * chance.randrange(3))]
            way = chance.choices(("changed", "bytes", "json"), (7, 1, 2 * bool(rule.WhichOneof("pattern"))))[0]
            for _ in range(chance.choice((1, 1, 1, 2, 4) if way == "changed" else (0, 1))):
                mutator.change(chance.choice(requests))
            data = [request.SerializeToString() for request in requests]
            if way == "json":
                yield partial(self._request, method, *self._as_http(rule, requests[0], mutator), token)
            elif way == "bytes":
                data = chance.choice([[*data[:-1], mutator.spoil_bytes(data[-1])]] * 8 + [[], data * 2])
                yield partial(self._call, method, data, token, data)
            else:
                yield partial(self._call, method, data, token, requests)

    def _as_http(self, rule, request, mutator):
        chance, verb, fields = self._chance, rule.WhichOneof("pattern"), {}
        with suppress(ValueError, json_format.Error):  # a time that JSON cannot say
            fields = json_format.MessageToDict(request, preserving_proto_field_name=True)
        path = re.sub(r"\{(\w+)\}", lambda name: quote(fields.pop(name[1], "")[:9000], safe=""), getattr(rule, verb))
        if rule.body:
            return verb.upper(), path, mutator.spoil_json(fields)
        names = [field.name for field in request.DESCRIPTOR.fields] + ["filter.resources.memory.min", "none", ""]
        query = urlencode({chance.choice(names): mutator.text()[:9000]}) + chance.choice(("", "", "%ff", "&&=", "%"))
        return verb.upper(), f"{path}?{query}", None

    def _call(self, method, data, token, shown):
        answer = self._server.call(method, data, token)
        if is_clear(answer):
            return method.name, answer.code, "", ""
        texts = (
            each if isinstance(each, bytes) else text_format.MessageToString(each, as_one_line=True) for each in shown
        )
        return method.name, answer.code, f"{answer.code} {answer.message}", str(list(texts))

    def _request(self, method, verb, path, body, token):
        status, text = self._server.request(verb, path, body, token, is_stream=method.server_streaming)
        is_fault = status >= 500 and status != 501
        return method.name, f"HTTP {status}", f"HTTP {status} {text}" * is_fault, f"{verb} {path} {body}"


def _shorten(word):
    return f"{word[0][:60]}...({len(word[0])})"
