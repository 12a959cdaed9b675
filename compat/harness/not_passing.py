"""Reads not-passing.toml, the list of the cases and outside tests that do not pass, with the reasons."""

import functools
import tomllib

from harness.installs import COMPAT, SetupError

FILE = COMPAT / "not-passing.toml"
# Starts the names of franz-go's own tests, which its case compares with the list itself.
FRANZ_GO = "franz-go/"


@functools.cache
def reasons(product: str) -> dict[str, str]:
    """The reason for each name that is listed for `anabranch` or `kafka`."""
    listed: dict[str, str] = {}
    for entry in tomllib.loads(FILE.read_text()).get(product, []):
        for name in entry["tests"]:
            if name in listed:
                raise SetupError(f"{FILE.name} lists {name} twice for {product}")
            listed[name] = entry["reason"]
    return listed
