"""`bundle`: many kernels in one vmfb."""

import re
from collections.abc import Mapping
from typing import Any

from convgen._driver import isolation
from convgen._driver.workers import pool
from convgen._frontends.network import Network
from convgen._runtime import container
from convgen._runtime.artifact import Artifact, Bundle
from convgen._support.errors import ArtifactError

# The other names are IREE's own, such as `__init` and `hal.buffer.assert`.
_NAME = re.compile(r"(?!__|hal\.)[^\x00-\x1f\x7f\ud800-\udfff]{1,255}")


def bundle(artifacts: Mapping[str, Artifact]) -> Bundle:
    """Join artifacts of one target into one vmfb, which has a function for each name."""
    if not isinstance(artifacts, Mapping) or not artifacts:
        raise ArtifactError(f"artifacts={artifacts!r} must map one name or more to an Artifact.")
    first = next(iter(artifacts))
    for name, artifact in artifacts.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ArtifactError(
                f"The name {name!r} must be text of 1 to 255 characters, with no control "
                "character and no '__' or 'hal.' at its start."
            )
        if isinstance(getattr(artifact, "problem", None), Network):
            raise ArtifactError(f"{name!r} is a network, which is a file of its own.")
        if not isinstance(artifact, Artifact):
            raise ArtifactError(f"{name!r} is {artifact!r} and must be what compile returns.")
        if getattr(artifact._source, "alternatives", ()):
            raise ArtifactError(f"{name!r} is for several CPUs. Make a bundle for each target.")
        if artifact.target != artifacts[first].target:
            raise ArtifactError(
                f"{name!r} is for {artifact.target!r} and {first!r} for "
                f"{artifacts[first].target!r}. Make a bundle for each target."
            )
    sources: dict[str, Any] = {name: artifact._source for name, artifact in artifacts.items()}
    layers = {name: source.linked for name, source in sources.items()}
    with pool.interruptible():
        vmfb = isolation.run("link_bundle", layers, compiles=1 + (len(layers) - 1) / 20)
    members = {name: artifact.vmfb for name, artifact in artifacts.items()}
    return Bundle(dict(artifacts), container.seal(container.attach(vmfb, members)))
