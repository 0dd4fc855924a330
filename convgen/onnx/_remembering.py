"""Keeps whole compiled models in the cache, so that a warm start does not even read the graph."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

import convgen
from convgen._driver import cache
from convgen._driver.cache import records
from convgen._driver.cache.key import digest, generator
from convgen._driver.specialising import Allowed
from convgen._problem import Dynamic
from convgen._runtime.model import Model
from convgen._support.errors import NeedsConstants

# Starts an entry that holds the arguments of a `NeedsConstants`, and no artifact.
_REFUSAL = b"needs constants "
# So many dynamic networks of a model are remembered.
_KEPT = 8


def fingerprint(model: onnx.ModelProto) -> str:
    """Hash a model. One that protobuf cannot hold in 2 GiB is taken as new each time."""
    with contextlib.suppress(EncodeError, ValueError):
        return hashlib.sha256(model.SerializeToString()).hexdigest()
    return uuid.uuid4().hex


class Source:
    """A model with its target and the options of `from_onnx`, which compiles through the cache."""

    def __init__(
        self, model: onnx.ModelProto, hashed: str, target: str, options: Mapping[str, Any]
    ) -> None:
        self._model, self._target, self._options = model, convgen.Target(target), dict(options)
        given = options.get("constants")
        constants = {
            name: (str(x.dtype), x.shape, hashlib.sha256(x.tobytes()).hexdigest())
            for name, value in (given.items() if isinstance(given, Mapping) else ())
            for x in [np.asarray(value)]
        }
        plain = self._options | ({"constants": constants} if constants else {})
        self._key = generator(), hashed, repr(self._target), repr(plain)

    def load(self, threads: int | None, **shapes: Any) -> Model:
        def make() -> bytes:
            try:
                network = convgen.Network.from_onnx(self._model, **self._options | shapes)
            except NeedsConstants as error:
                return _REFUSAL + json.dumps(error.args).encode()
            return convgen.compile(network, target=self._target).vmfb

        tuning = sorted(record.to_json() for record in records.everything())
        contents = cache.remembered(digest(*self._key, repr(shapes), tuning), make)
        if contents.startswith(_REFUSAL):
            raise NeedsConstants(*json.loads(contents[len(_REFUSAL) :]))
        model: Model = convgen.load(contents, threads=threads)
        return model

    def learnt(self, places: object) -> list[Allowed]:
        """Return the extents of the dynamic networks that calls have led to, the latest first."""
        listed = json.loads(cache.recall(digest(*self._key, places)) or "[]")
        return [tuple(n if isinstance(n, int) else Dynamic(*n) for n in row) for row in listed]

    def learn(self, places: object, allowed: Allowed) -> None:
        if allowed not in (known := self.learnt(places)):
            rows = [allowed, *known][:_KEPT]
            listed = [
                [n if isinstance(n, int) else (n.max, n.typical) for n in row] for row in rows
            ]
            cache.keep(digest(*self._key, places), json.dumps(listed).encode())
