"""Each model's file, the sizes that it is compiled for, and an input of the typical size."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from PIL import Image

import convgen
from convgen import Dynamic
from convgen._problem.verification import network_error_bound
from tools.bench.published.fetching import fetch, kept
from tools.compiling import Array
from tools.resnet18.files import SAMPLE_PHOTOGRAPH

Inputs = dict[str, Array]

_SILERO, _OCR, _MINILM = "silero-vad==6.3", "ddddocr==1.6.1", "Xenova/all-MiniLM-L6-v2"
_VOICES, _VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The quick brown fox jumps over the lazy dog", in the phonemes that Piper reads.
_SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


@dataclass(frozen=True)
class Published:
    file: Callable[[], Path]
    shapes: dict[str, tuple[int | Dynamic, ...]]
    inputs: Callable[[], Inputs]
    constants: Inputs = field(default_factory=dict)
    # The relative distance from ONNX Runtime's first output past which a result is wrong.
    tolerance: float = 1e-4
    # A deep model that quantises its data in each call turns one tie into other roundings all over,
    # even between ONNX Runtime's own modes. Such a file names the model that it was made from, and
    # its distance from that may be `tolerance` times ONNX Runtime's.
    original: str = ""
    # For a model that ONNX Runtime cannot reproduce itself: an edit that takes out most of it. The
    # published model is timed. The edited one is checked: its distance from ONNX Runtime may be
    # `tolerance` times that between ONNX Runtime with and without its optimisations.
    tamed: Callable[[onnx.ModelProto], None] | None = None

    @property
    def path(self) -> Path:
        return self.file()

    @property
    def checked(self) -> Path | bytes:
        if not self.tamed:
            return self.path
        self.tamed(model := onnx.load(self.path))
        return bytes(model.SerializeToString())

    def network(self, source: Path | bytes | None = None) -> convgen.Network:
        return convgen.Network.from_onnx(
            source or self.path, shapes=self.shapes, constants=self.constants
        )

    def oracle(self, optimised: bool = True) -> Any:
        """Return a session of ONNX Runtime whose integer sums do not saturate."""
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.log_severity_level = 3
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.checked, options)


def photograph(height: int, width: int, mode: str = "RGB") -> Array:
    """Return the sample photograph as a batch of one, channels first, from 0 to 1."""
    with Image.open(SAMPLE_PHOTOGRAPH) as image:
        pixels = np.atleast_3d(np.asarray(image.convert(mode).resize((width, height)), np.float32))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / 255)


def sentence(noise: float = 0) -> Inputs:
    """Return Piper's inputs. With no `noise`, its result does not depend on random numbers."""
    numbers = json.loads(fetch(_VOICES, f"{_VOICE}.json").read_bytes())["phoneme_id_map"]
    ids = [n for phoneme in f"^{_SENTENCE}" for n in numbers[phoneme] + numbers["_"]] + numbers["$"]
    scales = np.array([noise, 1, noise], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def _normal(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32) / 10


def _ids(length: int, vocabulary: int) -> Array:
    return np.random.default_rng(0).integers(1, vocabulary, (1, length))


def _tokens() -> Inputs:
    ids = _ids(128, 20_000)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def _without_phases(model: onnx.ModelProto) -> None:
    """Take out a vocoder's two sets of phases, which magnify any rounding.

    Its oscillators' are running sums of thousands of radians, and become their terms. Those of a
    spectrum are noise in its empty bins, and become its magnitudes.
    """
    for node in model.graph.node:
        if node.op_type == "CumSum" and "sin_gen" in node.name:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    phases = {name for node in model.graph.node if node.op_type == "Atan" for name in node.output}
    for node in (node for node in model.graph.node if phases.intersection(node.input)):
        if node.op_type == "Concat":
            node.input[:] = 2 * [name for name in node.input if name not in phases]
            return
        phases.update(node.output)


def _fetched(source: str, name: str) -> Callable[[], Path]:
    return partial(fetch, source, name)


def _exported(
    name: str, shape: tuple[int | Dynamic, ...], sample: Callable[[], Array]
) -> Published:
    """Describe a model of `transformers`, which is exported the first time."""

    def export() -> bytes:
        from tools.bench.published import exporting  # here, as PyTorch is slow to import

        axes = [axis for axis, length in enumerate(shape) if isinstance(length, Dynamic)]
        return exporting.exported(name, sample(), axes)

    return Published(partial(kept, f"{name}.onnx", export), {"x": shape}, lambda: {"x": sample()})


def _on_photograph(name: str, side: int, step: int) -> Published:
    length = Dynamic(4 * side, side, step=step)
    return _exported(name, (_BATCH, 3, length, length), partial(photograph, side, side))


def _with_suppression() -> bytes:
    """Return YOLOv8 with its post-processing, and the kept boxes' indices as a second output."""
    proto = onnx.load(_YOLO())
    after = onnx.parser.parse_graph(
        """after (float[] output0) => (int64[] kept)
        <int64[2] parts = {4, 18}, int64[1] most = {100},
         float[1] overlap = {0.45}, float[1] least = {0.25}> {
        rows, scores = Split<axis = 1>(output0, parts) boxes = Transpose<perm = [0, 2, 1]>(rows)
        kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least) }"""
    )
    for part in "node", "initializer", "output":
        getattr(proto.graph, part).extend(getattr(after, part))
    return bytes(proto.SerializeToString())


_YOLO = _fetched("nudenet==3.4.2", "nudenet/320n.onnx")
_SIDE, _BATCH = Dynamic(1280, 320, step=32), Dynamic(8, 1)
_TOKENS: Any = {"input_ids": (_BATCH, Dynamic(512, 128))}
_LINE: Any = {"input1": (1, 1, 64, Dynamic(1024, 160))}

_DETECTOR = Published(
    _YOLO, {"images": (_BATCH, 3, _SIDE, _SIDE)}, lambda: {"images": photograph(320, 320)}
)

MODELS = {
    "yolov8n": _DETECTOR,
    "yolov8n_nms": replace(_DETECTOR, file=partial(kept, "yolov8n_nms.onnx", _with_suppression)),
    "silero": Published(
        _fetched(_SILERO, "silero_vad/data/silero_vad.onnx"),
        {"input": (_BATCH, 576), "state": (2, _BATCH, 128)},
        lambda: {"input": _normal(1, 576), "state": _normal(2, 1, 128)},
        {"sr": np.array(16_000)},
    ),
    "silero_sequence": Published(
        _fetched(_SILERO, "silero_vad/data/silero_vad_16k_sequence.onnx"),
        {"input": (Dynamic(4096, 100), 576)},
        lambda: {"input": _normal(100, 576), "h": _normal(1, 1, 128), "c": _normal(1, 1, 128)},
    ),
    "crnn": Published(
        _fetched(_OCR, "ddddocr/common.onnx"), _LINE, lambda: {"input1": photograph(64, 160, "L")}
    ),
    "crnn_int8": Published(
        _fetched(_OCR, "ddddocr/common_old.onnx"),
        _LINE,
        lambda: {"input1": photograph(64, 160, "L")},
        tolerance=network_error_bound({"i8"}),
    ),
    "minilm": Published(_fetched(_MINILM, "onnx/model.onnx"), _TOKENS, _tokens),
    "minilm_int8": Published(
        _fetched(_MINILM, "onnx/model_quantized.onnx"),
        _TOKENS,
        _tokens,
        tolerance=1.1,
        original="minilm",
    ),
    "piper": Published(
        _fetched(_VOICES, _VOICE),
        {"input": (1, Dynamic(1024, 100)), "input_lengths": (1,)},
        sentence,
    ),
    # It takes the phases of a spectrum's near-zero bins, so that ONNX Runtime's own samples differ
    # by 40% between its modes. They sound the same.
    "kokoro": Published(
        _fetched("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
        {"input_ids": (1, Dynamic(512, 20))},
        lambda: {"input_ids": _ids(20, 150), "style": _normal(1, 256), "speed": np.ones(1, "f4")},
        tolerance=2,
        tamed=_without_phases,
    ),
    "dinov2": _on_photograph("dinov2", 224, 14),
    "depth_anything": _on_photograph("depth_anything", 252, 14),
    "segformer": _on_photograph("segformer", 256, 32),
    "rt_detr": _on_photograph("rt_detr", 320, 32),
    "wav2vec2": _exported(
        "wav2vec2", (_BATCH, Dynamic(480_000, 32_000)), lambda: _normal(1, 32_000)
    ),
}
