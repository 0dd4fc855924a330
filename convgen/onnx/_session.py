"""`InferenceSession`: what programs use of ONNX Runtime's interface, on compiled networks."""

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from google.protobuf.message import Error as ProtobufError

from convgen._support.errors import NeedsConstants, OperandError, ProblemError
from convgen.onnx._prepared import PreparedModel, is_fixed, open_inputs

_CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """convgen takes its threads from here. The rest is for ONNX Runtime, if it runs the model."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model declares it. An open axis is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "NodeArg":
        tensor = value.type.tensor_type
        element = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        shape = [
            axis.dim_value if is_fixed(axis) else axis.dim_param or None
            for axis in tensor.shape.dim
        ]
        return cls(value.name, f"tensor({element})", shape)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


class InferenceSession:
    """An ONNX model, from a path or from bytes, that runs on this CPU.

    Open axes are learnt from the calls. A model that convgen refuses runs on ONNX Runtime, if that
    is installed, with a warning that says why.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        self._model = _parsed(path_or_bytes)
        names = [p if isinstance(p, str) else p[0] for p in providers or ()]
        if others := [name for name in names if name != _CPU]:
            warnings.warn(f"convgen's session runs on the CPU, and not on {others}.", stacklevel=2)
        inline = [() if isinstance(p, str) else p[1] for p in providers or ()]
        for given in inline, provider_options or ():
            if any(options for name, options in zip(names, given, strict=False) if name == _CPU):
                warnings.warn(f"convgen's session has no options for {_CPU}.", stacklevel=2)
        if provider_options and len(provider_options) != len(names):
            raise ValueError("provider_options must have an entry for each of the providers.")
        self._outputs = [value.name for value in self._model.graph.output]
        self._fallback: Any = None
        try:
            threads = self._options.intra_op_num_threads or None
            self._prepared = PreparedModel(self._model, "cpu", {}, threads)
        except ProblemError as refusal:
            self._fall_back(self._onnx_runtime(refusal), refusal)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """Return the named outputs, or all of them, for a dict of the inputs."""
        if run_options is not None:
            raise TypeError("run_options must be None: a compiled network has no such options.")
        if self._fallback:
            return list(self._fallback.run(output_names, input_feed))
        for name in set(output_names or ()).difference(self._outputs):
            raise OperandError(f"The model has the outputs {self._outputs}, and no {name!r}.")
        try:
            results = dict(zip(self._outputs, self._prepared.run(input_feed), strict=True))
        except ProblemError as refusal:
            # If the call's shapes are at fault, this fails too, and the next call is convgen's.
            answer = (session := self._onnx_runtime(refusal)).run(output_names, input_feed)
            self._fall_back(session, refusal)
            return list(answer)
        return [results[name] for name in output_names or self._outputs]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, open_inputs(self._model, {})))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._model.graph.output))

    def get_modelmeta(self) -> ModelMetadata:
        model, graph = self._model, self._model.graph
        texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
        properties = {entry.key: entry.value for entry in model.metadata_props}
        return ModelMetadata(*texts, model.model_version, properties)

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_session_options(self) -> Any:
        return self._options

    def _onnx_runtime(self, refusal: ProblemError) -> Any:
        try:
            import onnxruntime
        except ModuleNotFoundError:
            raise refusal from None
        options = self._options
        if isinstance(options, SessionOptions):
            options = onnxruntime.SessionOptions()
            for name in SessionOptions.__slots__:
                setattr(options, name, type(getattr(options, name))(getattr(self._options, name)))
        return onnxruntime.InferenceSession(self._source, options, [_CPU])

    def _fall_back(self, session: Any, refusal: ProblemError) -> None:
        reason = refusal.fault if isinstance(refusal, NeedsConstants) else refusal
        warnings.warn(f"This model runs on ONNX Runtime. {reason}", RuntimeWarning, stacklevel=3)
        self._fallback = session


def _parsed(source: object) -> onnx.ModelProto:
    if not isinstance(source, str | os.PathLike | bytes):
        raise ProblemError(f"The model is a {type(source).__name__}, and must be a path or bytes.")
    try:
        if isinstance(source, bytes):
            return onnx.load_from_string(source)
        return onnx.load(os.fspath(source), format="protobuf")
    except (OSError, ProtobufError, onnx.checker.ValidationError) as error:
        name = "The model" if isinstance(source, bytes) else os.fspath(source)
        raise ProblemError(f"{name} cannot be read as an ONNX model: {error}") from error
