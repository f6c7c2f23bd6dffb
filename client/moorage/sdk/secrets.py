"""A project's secrets."""

from collections.abc import Iterator

from moorage.api.accounts.v1 import secrets_pb2 as pb
from moorage.api.accounts.v1.secrets_pb2_grpc import SecretServiceStub
from moorage.sdk.connection import Connection, new_id


class Secrets:
    """`Client.secrets`. No value ever comes back."""

    def __init__(self, connection: Connection, project: str) -> None:
        self._connection = connection
        self._project = project
        self._stub = SecretServiceStub(connection.channel)

    def __iter__(self) -> Iterator[pb.Secret]:
        return self._connection.pages(self._stub.ListSecrets, pb.ListSecretsRequest(project=self._project), "secrets")

    def get(self, name: str) -> pb.Secret:
        request = pb.GetSecretRequest(project=self._project, name=name)
        return self._connection.call(lambda: self._stub.GetSecret(request))

    def set(self, name: str, value: str) -> pb.Secret:
        request = pb.SetSecretRequest(project=self._project, name=name, value=value, request_id=new_id())
        return self._connection.call(lambda: self._stub.SetSecret(request))

    def delete(self, name: str) -> None:
        request = pb.DeleteSecretRequest(project=self._project, name=name, request_id=new_id())
        self._connection.call(lambda: self._stub.DeleteSecret(request))
