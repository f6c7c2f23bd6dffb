"""The server's settings, and where they come from."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from moorage.config import to_backend
from moorage.config.model import check_unfiled
from moorage.config.problems import ConfigError, KeyPath
from moorage.config.reader import read
from moorage.config.server import Settings
from moorage.config.support import REFUSED_IN_SETTINGS, refusals_of
from moorage.errors import FailedPrecondition
from moorage.home import write_private
from moorage_server.layout import Layout

_FROM_VARIABLES = Settings.model_fields.keys() - {"projects", *REFUSED_IN_SETTINGS}


def read_settings(
    layout: Layout, flags: Mapping[str, Any], warn: Callable[[str], None] = lambda text: print(text, file=sys.stderr)
) -> Settings:
    """Flags win over `MOORAGE_*` variables, those over the config file, and that over the last start's flags."""
    earlier = _earlier_flags(layout)
    given = {name: value for name, value in flags.items() if value is not None}
    remembered = earlier.pop("config", "")
    if "config" not in given and remembered and not os.path.exists(remembered):
        raise FailedPrecondition(
            f"The last start's --config, {remembered}, is gone. `moorage up --config ''` forgets it."
        )
    file = given.pop("config", remembered) or (layout.config if layout.config.exists() else None)
    variables = {name: value for name in _FROM_VARIABLES if (value := os.environ.get(f"MOORAGE_{name.upper()}"))}
    check_unfiled(Settings, variables, lambda key: f"MOORAGE_{key.upper()}")
    check_unfiled(Settings, given, lambda key: f"--{key.replace('_', '-')}")
    from_file = _anchored(_read_config(Path(file), warn), Path(file).parent) if file else {}
    return Settings.model_validate({**earlier, **from_file, **_anchored(variables, Path.cwd()), **given})


def remember(layout: Layout, flags: Mapping[str, Any]) -> None:
    """So that a plain `moorage up` after a crash finds the same database and port."""
    given = {name: value for name, value in flags.items() if value is not None}
    write_private(layout.flags, json.dumps({**_earlier_flags(layout), **given}, default=str))


def _earlier_flags(layout: Layout) -> dict[str, Any]:
    try:
        return dict(json.loads(layout.flags.read_bytes())) if layout.flags.exists() else {}
    except (ValueError, TypeError):
        raise FailedPrecondition(f"{layout.flags} is damaged. Delete it, and give `up` its flags again.") from None


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The server works in another folder, so paths must not stay relative."""
    keys = ("catalog", "tls_certificate", "tls_key", "acme_ca", "envoy")
    paths = [key for key in keys if values.get(key) and (key != "envoy" or "/" in values[key])]
    paths += ["blobs"] * ("://" not in (values.get("blobs") or "://"))
    return values | {key: str(folder / os.path.expanduser(values[key])) for key in paths}


def _bad_backends(settings: Any, folder: Path) -> Iterator[tuple[KeyPath, str]]:
    """It also reads their key files into the settings."""
    for index, project in enumerate(settings.projects):
        from moorage_clouds.backend_rules import violations_of_backend  # most servers have no backend

        for number, backend in enumerate(project.backends):
            problems = to_backend.read_key(backend, folder) or [
                (to_backend.key_of(field), phrase)
                for field, phrase in violations_of_backend(to_backend.backend_spec(backend))
            ]
            yield from ((("projects", index, "backends", number, *path), phrase) for path, phrase in problems)


def _read_config(path: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    reading = read(path, Settings)
    for warning in reading.warnings:
        warn(warning.in_file(reading.file, "warning: "))
    for found in reading.checked():
        bad_backends = _bad_backends(found.model, path.parent)
        if refusals := found.problems(refusals_of(found.model)) or found.problems(bad_backends):
            raise ConfigError(reading.file, refusals)
        return found.model.model_dump(mode="json", exclude_unset=True)
    return {}


def save_settings(layout: Layout, settings: Settings) -> None:
    """For the server process, which is started with that file."""
    write_private(layout.settings, json.dumps({"settings": settings.model_dump(mode="json", exclude_unset=True)}))


def saved_settings(layout: Layout) -> Settings:
    return Settings.model_validate(json.loads(layout.settings.read_bytes())["settings"])
