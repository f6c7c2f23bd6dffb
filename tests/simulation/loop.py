"""An event loop whose clock jumps, and on which processes can be frozen and killed."""

import asyncio
import contextvars
import heapq
import itertools

PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """One life of a program. It owns every task and callback that follows from `spawn`."""

    def __init__(self, name):
        self.name = name
        self.alive = True
        self.tasks = {}
        self.held = None
        """While it is frozen, the callbacks that it would have run."""

    def context(self):
        context = contextvars.Context()
        context.run(PROCESS.set, self)
        return context

    def spawn(self, coroutine):
        return asyncio.get_running_loop().create_task(coroutine, context=self.context())

    def freeze(self):
        self.held = self.held or []

    def thaw(self):
        held, self.held = self.held or [], None
        asyncio.get_running_loop().resume(held)

    def kill(self):
        """Its `finally` blocks run, but reach nothing: threads and the network ignore a dead process."""
        self.alive = False
        for task in list(self.tasks):
            task.cancel()
        self.thaw()


class _Task(asyncio.Task):
    """A set of these has an order that does not depend on addresses in memory."""

    def __init__(self, coroutine, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    """It has neither sockets nor threads. The work of a thread is done by the `run` of the caller's process."""

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._numbers = itertools.count()
        self._processes = {}
        self._outside = contextvars.Context()
        self.set_task_factory(self._new_task)

    def time(self):
        return self._now

    def later(self, delay, callback, *arguments):
        """For what happens outside any process, and so goes on whatever becomes of the caller."""
        return self.call_later(delay, callback, *arguments, context=self._outside)

    def when_done(self, task, callback):
        task.add_done_callback(callback, context=self._outside)

    def resume(self, handles):
        self._ready.extend(handles)

    async def end_all(self):
        """Kills every process, and whatever would start another."""
        for timer in self._scheduled:
            timer.cancel()
        while processes := [each for each in self._processes if each.tasks]:
            for process in processes:
                process.kill()
            await asyncio.sleep(0)

    def run_in_executor(self, executor, work, *arguments):
        return PROCESS.get().run(executor, lambda: work(*arguments))

    def _new_task(self, loop, coroutine, context=None, **options):
        task = _Task(coroutine, next(self._numbers), loop=loop, context=context, **options)
        if process := (PROCESS.get() if context is None else context.get(PROCESS)):
            process.tasks[task] = self._processes[process] = None
            self.when_done(task, process.tasks.pop)
            if not process.alive:
                task.cancel()
        return task

    def _run_once(self):
        while not self._ready:
            timer = heapq.heappop(self._scheduled)
            timer._scheduled = False
            if not timer.cancelled():
                self._now = max(self._now, timer.when())
                self._ready.append(timer)
        handle = self._ready.popleft()
        if handle.cancelled():
            return
        process = handle._context.get(PROCESS)
        if process and process.held is not None:
            process.held.append(handle)
        else:
            handle._run()

    def _write_to_self(self):
        """No other thread needs to wake it."""
