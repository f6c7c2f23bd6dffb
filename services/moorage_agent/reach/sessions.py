"""One SSH session: a program inside the job, on a terminal or on pipes."""

from __future__ import annotations

import asyncio
import fcntl
import os
import struct
import subprocess
import termios
from contextlib import suppress
from typing import Any

import asyncssh

from moorage_agent.reach.commands import Command, command_for, sftp_command
from moorage_agent.supervision.process_job import SIGNAL_EXIT_BASE
from moorage_agent.supervision.records import Order

PIECE_SIZE = 1 << 16
CANNOT_RUN = 126
# A program that was left in the background may hold the terminal for ever.
LAST_OUTPUT_PATIENCE = 0.5

# ssh sends these unasked, and few images have the locales that they name.
_LOCALE = ("LANG", "LC_")
_running: set[asyncio.Task[None]] = set()


def variables_of(channel: Any) -> dict[str, str]:
    kind = channel.get_terminal_type()
    variables = {**channel.get_environment(), **({"TERM": kind} if kind else {})}
    return {name: value for name, value in variables.items() if not name.startswith(_LOCALE)}


class Session(asyncssh.SSHServerSession[bytes]):
    def __init__(self, order: Order) -> None:
        self._order = order
        self._line: str | None = None
        self._terminal: int | None = None
        self._input: asyncio.Queue[bytes] = asyncio.Queue()
        self._may_write = asyncio.Event()
        self._may_write.set()
        self._closed = asyncio.Event()

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        self._line = command
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._line = sftp_command(self._order)
        return subsystem == "sftp"

    def session_started(self) -> None:
        _running.add(task := asyncio.create_task(self._run()))
        task.add_done_callback(_running.discard)

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._input.put_nowait(data)
        self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._input.put_nowait(b"")
        return True

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._terminal is not None:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("4H", height & 0xFFFF, width & 0xFFFF, 0, 0))

    async def _run(self) -> None:
        kind = self._channel.get_terminal_type()
        ours: list[int] = []
        try:
            command = command_for(self._order, self._line, variables_of(self._channel), terminal=kind is not None)
            process = await self._spawn(command, ours, terminal=kind is not None)
        except (OSError, ValueError) as error:
            with suppress(OSError):
                cause = getattr(error, "strerror", "") or error
                self._channel.write_stderr(f"Cannot start a session in the job: {cause}.\n".encode())
                self._channel.exit(CANNOT_RUN)
        else:
            await self._attend(process, command, ours)
        finally:
            self._terminal = None
            for descriptor in ours:
                os.close(descriptor)

    async def _spawn(self, command: Command, ours: list[int], *, terminal: bool) -> asyncio.subprocess.Process:
        """Adds our ends to `ours`: the input, and then one or two outputs."""
        theirs: list[int] = []
        try:
            if terminal:
                self._terminal, end = os.openpty()
                ours += [os.dup(self._terminal), self._terminal]
                theirs += [end, os.dup(end), os.dup(end)]
                self.terminal_size_changed(*self._channel.get_terminal_size())
            for number in () if terminal else range(3):
                reader, writer = os.pipe()
                ours.append(reader if number else writer)
                theirs.append(writer if number else reader)
            for descriptor in theirs if self._order.identity else ():
                os.fchown(descriptor, *self._order.identity[:2])
            for descriptor in ours:
                os.set_blocking(descriptor, False)
            streams: dict[str, Any] = dict(zip(("stdin", "stdout", "stderr"), theirs, strict=True))
            return await asyncio.create_subprocess_exec(
                command.argv[0], *command.argv[1:], **streams, **command.options
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    async def _attend(self, process: asyncio.subprocess.Process, command: Command, ours: list[int]) -> None:
        kinds = (None, asyncssh.EXTENDED_DATA_STDERR)
        outputs = [asyncio.create_task(self._copy_out(*pair)) for pair in zip(ours[1:], kinds, strict=False)]

        async def finish() -> None:
            code = await process.wait()
            while (await asyncio.wait(outputs, timeout=LAST_OUTPUT_PATIENCE))[1]:
                if self._terminal is not None and self._may_write.is_set():
                    break
            self._channel.exit(SIGNAL_EXIT_BASE - code if code < 0 else code)

        tasks = [asyncio.create_task(work) for work in (finish(), self._copy_in(ours))]
        await self._closed.wait()
        for task in (*tasks, *outputs):
            task.cancel()
        await asyncio.gather(*tasks, *outputs, return_exceptions=True)
        if command.hang_up and process.returncode is None:
            silent: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            program, *arguments = command.hang_up
            await (await asyncio.create_subprocess_exec(program, *arguments, **silent, **command.options)).wait()

    async def _copy_in(self, ours: list[int]) -> None:
        loop = asyncio.get_running_loop()
        while data := await self._input.get():
            with suppress(OSError):  # it reads no more
                while data:
                    await _ready(ours[0], loop.add_writer, loop.remove_writer)
                    with suppress(BlockingIOError):
                        data = data[os.write(ours[0], data) :]
            self._channel.resume_reading()
        os.close(ours.pop(0))

    async def _copy_out(self, descriptor: int, kind: int | None) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # how a terminal ends, and a channel that was closed
            while True:
                await self._may_write.wait()
                await _ready(descriptor, loop.add_reader, loop.remove_reader)
                with suppress(BlockingIOError):
                    if not (data := os.read(descriptor, PIECE_SIZE)):
                        return
                    self._channel.write(data, kind)


async def _ready(descriptor: int, watch: Any, unwatch: Any) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
