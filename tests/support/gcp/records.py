"""What all of GCP's records share: links, labels, filters, pages, operations, and being unknown for a while."""

import itertools
import re
import uuid
from datetime import UTC, datetime, timedelta

from tests.support.simulated.faults import Fault

LINK = "https://www.googleapis.com/compute/v1/"
PAGE_SIZE = 3
_LABEL = re.compile(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}")
_seconds = itertools.count()


class Record:
    """`path` starts with `projects/`."""

    def __init__(self, project, path, body):
        self.project, self.cloud, self.path, self.body = project, project.cloud, path, body
        self.name, self.place = path.split("/")[-1], path.split("/")[3]
        self.labels = checked_labels(body.get("labels", {}))
        self._is_late = bool(self.cloud.lag)

    @property
    def is_known(self):
        return not (self._is_late and self.cloud.lag)

    def describe(self):
        return {**self.body, "name": self.name, "selfLink": LINK + self.path}

    def delete(self):
        del self.project.records[self.path]


class Operation(Record):
    """`work` gets a function to call when it is through, or raises the Fault that the operation ends with."""

    def __init__(self, project, scope, verb, target, work=lambda done: done()):
        super().__init__(project, f"{scope}/operations/operation-{uuid.uuid4()}", {})
        self.verb, self.target, self._work = verb, target, work
        self.is_done, self.fault = False, None
        self.time = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=next(_seconds))
        project.add(self)

    def begin(self, *, late=False):
        """Its first reply never has its outcome. A late one is still under way at the first look."""
        reply, self._is_waiting_for_look = self.describe(), late
        if self.verb in self.cloud.held_verbs:
            self.cloud.held.append(self)
        elif not late:
            self.run()
        return reply

    def run(self):
        try:
            self._work(lambda: setattr(self, "is_done", True))
        except Fault as fault:
            self.is_done, self.fault = True, fault

    def look(self):
        reply = self.describe()
        if self._is_waiting_for_look:
            self._is_waiting_for_look = False
            self.run()
        return reply

    def describe(self):
        scope = self.path.partition("/operations/")[0]
        facts = {"name": self.name, "operationType": self.verb, "targetLink": LINK + self.target}
        facts |= {"status": "DONE" if self.is_done else "RUNNING", "insertTime": self.time.isoformat()}
        facts |= {key: LINK + scope for key in ("zone", "region") if f"/{key}s/" in scope}
        if self.fault:
            facts["error"] = {"errors": [{"code": self.fault.code, "message": self.fault.message}]}
            facts["httpErrorStatusCode"] = self.fault.status
        return facts


def checked_labels(labels):
    if len(labels) > 64 or not all(_LABEL.fullmatch(f"{key}={value}") for key, value in labels.items()):
        raise invalid(f"Invalid value for field 'resource.labels': {labels}.")
    return dict(labels)


def invalid(message):
    return Fault("invalid", 400, message)


def not_found(path):
    return Fault("notFound", 404, f"The resource '{path}' was not found")


def page(params, items, field="items"):
    items = [item for item in items if _passes(item, params.get("filter", ""))]
    start = int(params.get("pageToken", 0))
    more = {"nextPageToken": str(start + PAGE_SIZE)} if len(items) > start + PAGE_SIZE else {}
    return {field: items[start : start + PAGE_SIZE], **more}


def _passes(item, text):
    """Of GCP's two grammars, it knows one pattern for a field, and a list of labels."""
    if match := re.fullmatch(r'(\w+) eq "([^"]*)"', text):
        return re.fullmatch(match[2], item[match[1]])
    term = r'\(labels\.([\w-]+) = "([^"\\]*)"\)'
    assert not re.sub(term, "", text).strip(), f"the filter {text}"
    return all(item.get("labels", {}).get(key) == value for key, value in re.findall(term, text))
