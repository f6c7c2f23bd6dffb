"""A process that runs policies, so that one which hangs or crashes takes nothing of the server with it.

It answers each question on its stdin with an answer on its stdout, and ends with its stdin.
"""

import math
import os
import pickle
import signal
import sys
import traceback
from functools import cache
from importlib.metadata import entry_points
from typing import Any, BinaryIO, NamedTuple

from moorage.policies import FleetSpec, GatewaySpec, Origin, Policy, Refusal, RunSpec, VolumeSpec

GROUP = "moorage.policies"
HEADER_SIZE = 4

_METHODS = {RunSpec: "on_run", FleetSpec: "on_fleet", VolumeSpec: "on_volume", GatewaySpec: "on_gateway"}


class Question(NamedTuple):
    policy: str
    seconds: float
    spec: Any = None
    """None asks only that the policy be loaded."""
    origin: Origin | None = None


class Answer(NamedTuple):
    spec: Any = None
    refusal: str | None = None
    failure: str = ""
    """The type of an exception."""
    details: str = ""


def frame(message: Question | Answer) -> bytes:
    content = pickle.dumps(message)
    return len(content).to_bytes(HEADER_SIZE) + content


def main() -> None:
    questions, answers = _take_pipes()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server's Ctrl-C
    while header := questions.read(HEADER_SIZE):
        question = pickle.loads(questions.read(int.from_bytes(header)))
        signal.alarm(2 * math.ceil(question.seconds))  # in case the server dies before it can kill this
        answer = _answer(question)
        signal.alarm(0)
        answers.write(frame(answer))
        answers.flush()


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """What a policy prints goes to the server's log, and it has nothing to read."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return questions, answers


def _answer(question: Question) -> Answer:
    spec = question.spec
    try:
        policy = _load(question.policy)
        if spec is not None:
            result = getattr(policy, _METHODS[type(spec)])(spec, question.origin)
            if result is not None and result is not spec:
                raise TypeError("a policy changes the spec in place, and returns nothing")
    except Refusal as refusal:
        return Answer(refusal=str(refusal))
    except BaseException as error:
        return Answer(failure=type(error).__name__, details=traceback.format_exc())
    return Answer(spec)


@cache
def _load(name: str) -> Policy:
    kind = entry_points(group=GROUP)[name].load()
    if not (isinstance(kind, type) and issubclass(kind, Policy)):
        raise TypeError("its entry point must name a subclass of moorage.policies.Policy")
    if strays := sorted({each for each in dir(kind) if each.startswith("on_")} - set(_METHODS.values())):
        raise TypeError(f"`{strays[0]}` would never be called. There are {', '.join(_METHODS.values())}")
    return kind()
