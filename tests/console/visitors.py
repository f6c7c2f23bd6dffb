"""The console over plain HTTP."""

import html
import itertools
import re
from urllib.parse import urlencode

from tests.support.serving import ask

MAIN = "/console/projects/main"

_numbers = itertools.count()


class Visitor:
    def __init__(self, moorage, token="", **where):
        self.port, self.where, self.cookie = moorage.port, where, ""
        self.origin = f"http{'s' * ('tls' in where)}://{where.get('host', '127.0.0.1')}:{self.port}"
        if token:
            self.welcome = self.post("/console/sign-in", token=token)
            assert self.welcome.status == 303, text_of(self.welcome)
            self.cookie = self.welcome.headers["Set-Cookie"].partition(";")[0]

    @property
    def session(self):
        return self.cookie.partition("=")[2]

    def get(self, path, headers=None):
        return self.send(path, None, headers)

    def post(self, path, headers=None, **fields):
        return self.send(path, urlencode(fields), {"Origin": self.origin, **(headers or {})})

    def send(self, path, body, headers):
        """A path without a first slash is in the project `main`. A header that is empty is left out."""
        headers = {"Host": self.origin.partition("//")[2], "Cookie": self.cookie, **(headers or {})}
        path = path if path.startswith("/") else f"{MAIN}/{path}"
        return ask(self.port, path, body=body, headers={k: v for k, v in headers.items() if v}, **self.where)

    def read(self, path):
        reply = self.get(path)
        assert reply.status == 200, text_of(reply)
        return text_of(reply)

    def plan(self, text):
        """The reply, and the fields with which its form would submit."""
        reply = self.post("submit", action="plan", text=text)
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', reply.body.decode())
        return reply, {**dict(hidden), "action": "apply", "text": text}


def text_of(reply):
    """What the page says, without its menu."""
    main = reply.body.decode().rpartition("<main")[2].partition(">")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub(r"</?code>", "`", main))).split())


def new_member(moorage, role):
    """Returns the name and a token. Without a role it is in no project."""
    name = f"{role or 'outsider'}-{next(_numbers)}"
    moorage.client.users.create(name, email=f"{name}@example.com")
    if role:
        moorage.client.projects.add_members(name, role=role)
    return name, moorage.client.accounts.create_token("tests", user=name).value
