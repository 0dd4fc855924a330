"""Tuning records. Each is stored in its own file, so that writers need not coordinate."""

import contextlib
import json
import math
import os
import warnings
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from convgen._driver import devices
from convgen._driver.cache import folder
from convgen._driver.cache.key import digest
from convgen._problem import Problem, from_record, to_record
from convgen._problem.blueprint import Blueprint
from convgen._program.encoding import to_plain
from convgen._support.checks import Checks
from convgen._support.errors import ArtifactError, ConvgenError
from convgen._support.files import failing_to, locked_folder, parse_json, read_file, replace_file
from convgen._target import Target
from convgen._target.cpu import AMX

# The latest version that this release reads. It writes that only for the records of networks, and
# else the one before, which earlier releases read too.
FORMAT_VERSION = 3
# The size limit of an exported file: about 60,000 records.
MAX_BYTES = 64 * 2**20

_check = Checks(ArtifactError)


@dataclass(frozen=True)
class Record:
    """The fastest blueprint that the tuner found for a problem on one device."""

    problem: Problem
    target: Target
    device: str
    blueprint: Blueprint
    # The time of one call with this blueprint and with the inferred one, measured alternately.
    seconds: float
    inferred_seconds: float
    # If the layer was timed in its place in a network, that network's key. The times are then those
    # of all its steps that have the layer, and an empty blueprint leaves that to the planner.
    network: str | None = None
    # The rows in a band of the chain that the layer starts, 0 for no chain, or None if not tuned.
    rows: int | None = None

    @property
    def path(self) -> Path:
        name = digest(self.device, self.network) if self.network else digest(self.device)
        return _folder(self.problem, self.target) / f"{name}.json"

    def to_json(self) -> str:
        """Write a line for each field, so that a diff shows what changed."""
        fields = to_plain({name: value for name, value in vars(self).items() if value is not None})
        lines = (f"    {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
        return "  {\n" + ",\n".join(lines) + "\n  }"

    @classmethod
    def from_values(cls, values: Any) -> Self:
        values = _check.arguments("It", values, cls)
        if not isinstance(values["device"], str):
            raise ValueError("device must be text")
        times = [values["seconds"], values["inferred_seconds"]]
        if not all(type(time) in (int, float) and 0 < time < math.inf for time in times):
            raise ValueError("seconds must be numbers above 0")
        blueprint = Blueprint.from_json(json.dumps(values["blueprint"]))
        problem = from_record(values["problem"])
        target = Target(**_check.arguments("The target", values["target"], Target))
        network, rows = values.get("network"), values.get("rows")
        if not isinstance(network, str | None):
            raise ValueError("network must be text")
        rows = None if rows is None else _check.integer("rows", rows, 0)
        return cls(problem, target, values["device"], blueprint, times[0], times[1], network, rows)


def find(
    problem: Problem, target: Target, device: str | None = None, network: str | None = None
) -> Record | None:
    """Find the tuning record for `device`, which by default is one of this machine's.

    When cross-compiling, a record from any device will do.
    """
    stored = _stored(_folder(problem, target), "*.json")
    records = {record.device: record for record in stored if record.network == network}
    if device or not records:
        return records.get(device or "")
    for name in devices.present(target.kind):
        if name in records:
            return records[name]
    return None if devices.is_this_machine(target) else records[min(records)]


def keep(record: Record) -> None:
    with folder.or_warn("The tuning record is lost: pass the blueprint to compile."):
        _write(record)


def of_network(network: str, target: Target, device: str) -> list[Record]:
    return [r for r in everything() if (r.network, r.target, r.device) == (network, target, device)]


def forget(records: Iterable[Record]) -> None:
    for record in records:
        record.path.unlink(missing_ok=True)


def everything() -> list[Record]:
    return _stored(folder.root() / "tuned", "*/*.json")


def clear() -> None:
    for path in (folder.root() / "tuned").glob("*/*.json"):
        path.unlink(missing_ok=True)


def export_tuning(path: str | os.PathLike[str]) -> int:
    """Add this machine's tuning records to a JSON file. Returns how many the file then has."""
    path = Path(path)
    with locked_folder(path.resolve().parent):
        kept = _read(path) if path.is_file() and path.stat().st_size else []
        merged = {record.path: record for record in (*kept, *everything())}.values()
        with failing_to(f"write {path}", ArtifactError):
            replace_file(path, _text(merged))
    return len(merged)


def import_tuning(path: str | os.PathLike[str]) -> int:
    """Store the records of a file that `export_tuning` wrote. Returns how many it has."""
    records = _read(Path(path))
    with failing_to(f"write to {folder.root()}", ArtifactError):
        for record in records:
            _write(record)
    return len(records)


def _folder(problem: Problem, target: Target) -> Path:
    """Return the folder of a problem's records.

    Its name ignores the target's AMX features, because the first release stored its records under
    targets without them.
    """
    features = [feature for feature in target.features if feature not in AMX]
    described = asdict(target) | {"features": features}
    return folder.root() / "tuned" / digest(to_record(problem), described)


def _read(path: Path) -> list[Record]:
    with failing_to(f"read {path}", ArtifactError):
        return _parse(read_file(path, MAX_BYTES), path)


def _write(record: Record) -> None:
    folder.write(record.path, _text([record]))


def _stored(parent: Path, pattern: str) -> list[Record]:
    found = []
    with contextlib.suppress(OSError):
        for path in parent.glob(pattern):
            try:
                contents = folder.read(path)
                records = [] if contents is None else _parse(contents, path)
                found += [record for record in records if record.path == path]
            except ArtifactError as error:
                warnings.warn(f"{error} It is not used.", RuntimeWarning, stacklevel=1)
    return found


def _text(records: Collection[Record]) -> bytes:
    body = ",\n".join(sorted(record.to_json() for record in records))
    version = FORMAT_VERSION - all(record.network is None for record in records)
    return f'{{"version": {version}, "records": [\n{body}\n]}}\n'.encode()


def _parse(contents: bytes, path: Path) -> list[Record]:
    where = str(path)
    try:
        if not isinstance(top := parse_json(contents), dict):
            raise ValueError("it must be a JSON object")
        version = _check.integer("version", top["version"], 1)
        if version > FORMAT_VERSION:
            raise ValueError(f"it has format version {version}. Upgrade convgen")
        if not isinstance(top["records"], list):
            raise ValueError("records must be a list")
        records = []
        for number, values in enumerate(top["records"], 1):
            where = f"{path}, record {number},"
            records.append(Record.from_values(values))
    except KeyError as error:
        raise ArtifactError(f"{where} cannot be read as tuning: it lacks {error}.") from None
    except (ConvgenError, ArithmeticError, RecursionError, TypeError, ValueError) as error:
        reason = str(error) + "." * (not str(error).endswith((".", "?")))
        raise ArtifactError(f"{where} cannot be read as tuning: {reason}") from None
    return records
