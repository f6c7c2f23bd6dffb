"""The processes that run policies. Each has one question at a time, so that killing it harms no other."""

import asyncio
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.metadata import entry_points

from moorage.errors import FailedPrecondition, ResourceExhausted
from moorage_chassis.policies import worker
from moorage_chassis.policies.worker import GROUP, HEADER_SIZE, Answer, Question

MAX_WORKERS = 4
LOAD_SECONDS = 20.0
WAIT_SECONDS = 10.0


class Silence(Exception):
    """A policy gave no answer. The message says why, and follows the policy's name."""


class Pool:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._idle: list[Process] = []
        self._places = asyncio.Semaphore(MAX_WORKERS)

    async def open(self) -> None:
        """Fails unless every policy can be loaded."""
        installed = entry_points(group=GROUP).names
        if unknown := [name for name in self._names if name not in installed]:
            others = ", ".join(f"`{name}`" for name in sorted(installed)) or "none"
            raise FailedPrecondition(
                f"`plugins` names `{unknown[0]}`, which is not among the entry points `{GROUP}` of the server's "
                f"Python. Installed: {others}."
            )
        self._idle.append(await self._spawn())

    async def close(self) -> None:
        while self._idle:
            await _kill(self._idle.pop())

    async def ask(self, question: Question) -> Answer:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._places.acquire()
        except TimeoutError:
            raise ResourceExhausted("The server's policies are too busy. Try again.", reason="POLICIES_BUSY") from None
        try:
            self._idle = [process for process in self._idle if process.returncode is None]
            async with _killed_on_failure(self._idle.pop() if self._idle else await self._spawn()) as process:
                answer = await _exchange(process, question)
            self._idle.append(process)
            return answer
        finally:
            self._places.release()

    async def _spawn(self) -> Process:
        # Not with -m, under which its answers' class would be in `__main__`.
        argv = sys.executable, "-P", "-c", f"from {worker.__name__} import main; main()"
        async with _killed_on_failure(await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE)) as process:
            for name in self._names:
                try:
                    answer = await _exchange(process, Question(name, LOAD_SECONDS))
                    problem = answer.refusal or answer.details.strip().rpartition("\n")[2]
                except Silence as silence:
                    problem = f"it {silence}"
                if problem:
                    raise FailedPrecondition(f"The policy `{name}` cannot be loaded: {problem}", reason="POLICY_FAILED")
        return process


async def _exchange(process: Process, question: Question) -> Answer:
    assert process.stdin
    assert process.stdout
    try:
        async with asyncio.timeout(question.seconds):
            process.stdin.write(worker.frame(question))
            size = int.from_bytes(await process.stdout.readexactly(HEADER_SIZE))
            answer: Answer = pickle.loads(await process.stdout.readexactly(size))
            return answer
    except TimeoutError:
        raise Silence(f"gave no answer in {question.seconds:g}s") from None
    except asyncio.IncompleteReadError:
        raise Silence("ended its process") from None


@asynccontextmanager
async def _killed_on_failure(process: Process) -> AsyncIterator[Process]:
    """A caller that hangs up counts too, since the answer would go to the next."""
    try:
        yield process
    except BaseException:
        await _kill(process)
        raise


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    with suppress(TimeoutError):  # a child of the policy's may hold its pipes
        async with asyncio.timeout(1):
            await process.wait()
