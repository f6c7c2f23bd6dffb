"""The services that the protos declare."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

import moorage.api


@cache
def all_services() -> tuple[ServiceDescriptor, ...]:
    names = (module.name for module in pkgutil.walk_packages(moorage.api.__path__, "moorage.api."))
    files = (importlib.import_module(name).DESCRIPTOR for name in names if name.endswith("_pb2"))
    return tuple(service for file in files for service in file.services_by_name.values())


def public_services() -> list[ServiceDescriptor]:
    return [service for service in all_services() if not service.name.endswith("InternalService")]


def owner_of(service: ServiceDescriptor) -> str:
    """`jobs`, for a service in a file under `moorage/api/jobs`."""
    return str(service.file.name.split("/")[2])


def with_imports(files: Iterable[Any]) -> list[FileDescriptorProto]:
    """The given file descriptors and all that they import, each after its imports."""
    found: dict[str, FileDescriptorProto] = {}

    def visit(file: Any) -> None:
        if file.name not in found:
            for dependency in file.dependencies:
                visit(dependency)
            found[file.name] = FileDescriptorProto.FromString(file.serialized_pb)

    for file in files:
        visit(file)
    return list(found.values())
