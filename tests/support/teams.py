"""People and projects on a server that many tests share, so each has a name of its own."""

import itertools
from contextlib import ExitStack

from moorage import Client

_numbers = itertools.count()


def unique(stem):
    return f"{stem}{next(_numbers)}"


class Team(ExitStack):
    def __init__(self, moorage, project=""):
        super().__init__()
        self.moorage = moorage
        self.project = project or moorage.client.projects.create(unique("team")).name
        self.root = self.client(moorage.token)
        """The first global admin, in this project."""

    def client(self, token, project=""):
        return self.enter_context(Client(self.moorage.address, token, project or self.project))

    def person(self, role="", **keys):
        """A client with the attribute `name`. Without a role, they are no member."""
        name = self.root.users.create(unique(role or "stranger"), **keys).name
        if role:
            self.root.projects.add_members(name, role=role)
        return self.signed_in(name)

    def signed_in(self, name, **keys):
        made = self.root.accounts.create_token("test", user=name, **keys)
        client = self.client(made.value)
        client.name, client.token_id = name, made.token.id
        return client
