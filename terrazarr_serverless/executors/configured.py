"""Reads a Lithops configuration, and refuses one that must not be used."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from ..errors import Refused
from ..model import limits
from ..options import BACKENDS, Options
from ..storage.secrets import has_secret_url, is_secret_name


def remote_config(options: Options) -> dict[str, Any] | None:
    """The configuration, with the backend that is chosen. None if that is localhost."""
    config = load_config(options)
    name = options.backend or config["lithops"].get("backend")
    if name is None:
        raise Refused("The configuration names no backend: set lithops.backend, or give --backend.")
    if name not in BACKENDS:
        raise Refused(f"The backend {name!r} is not supported: use one of {', '.join(BACKENDS)}.")
    if name == "localhost":
        return None
    for place in _secrets(config):
        raise Refused(
            f"The configuration holds a secret at {place}, which Lithops would copy into every "
            "payload: remove it, and use AWS_PROFILE or the other usual AWS credentials."
        )
    config["lithops"]["backend"] = name
    return config


def load_config(options: Options) -> dict[str, Any]:
    """That of --config, else Lithops' default, else an empty one. Every section is a dict."""
    given = options.config
    if isinstance(given, Mapping):
        origin, config = "The configuration", copy.deepcopy(dict(given))
    elif given is None and "LITHOPS_CONFIG" in os.environ:
        origin = "LITHOPS_CONFIG"
        config = _parse(os.environ[origin].encode(), origin)
    elif path := given or _default_file():
        origin, config = path, _parse(_read(path), path)
    else:
        origin, config = "", {}
    if not isinstance(config, dict) or not all(isinstance(s, dict | None) for s in config.values()):
        raise Refused(
            f"{origin} is not a Lithops configuration, which has sections such as lithops and "
            "aws_lambda: give the file that infra/aws writes."
        )
    return {"lithops": {}} | {name: section or {} for name, section in config.items()}


def _default_file() -> str | None:
    from lithops.config import get_default_config_filename

    return get_default_config_filename()


def _read(path: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limits.METADATA_BYTES + 1)
    except OSError as error:
        raise Refused(f"{path} cannot be read ({error.strerror}): check --config.") from None
    if len(data) > limits.METADATA_BYTES:
        raise Refused(f"{path} is too large for a Lithops configuration: check --config.")
    return data


def _parse(data: bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(data) or {}
    except (yaml.YAMLError, RecursionError) as error:
        # YAML's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise Refused(f"{origin} is not valid YAML or JSON{where}: correct it.") from None


def _secrets(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Where `value` holds a key, a token or a password."""
    if len(path) > limits.NESTING:
        raise Refused(f"The configuration's {path[0]} is nested too deep: check --config.")
    if isinstance(value, Mapping):
        # Lithops also spells a variable as {name: …, value: …}.
        named = {value["name"]: value["value"]} if value.keys() == {"name", "value"} else value
        for key, item in named.items():
            yield from _secrets(item, (*path, str(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, (*path, "[]"))
    elif value and (is_secret_name(path[-1], "settings") or has_secret_url(str(value))):
        yield ".".join(path)
