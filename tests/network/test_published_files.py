"""ONNX files that others have published, which are downloaded, at dynamic sizes on real input."""

import numpy as np
import pytest
from scipy import signal

import convgen
from tests.network.models import assert_close
from tools.bench.published.models import MODELS, photograph, sentence

# Silero takes so many samples at a time, after so many of the chunk before.
CHUNK, CONTEXT = 512, 64


def speech_odds(samples):
    """Follow a stream at 16 kHz, with convgen and ONNX Runtime each carrying its own state."""
    silero = MODELS["silero"]
    ours, theirs = convgen.compile(silero.network()).load(), silero.oracle()
    state = other = np.zeros((2, 1, 128), np.float32)
    samples, odds = np.pad(samples, (CONTEXT, 0)).astype(np.float32), []
    for start in range(0, len(samples) - CHUNK - CONTEXT, CHUNK):
        chunk = samples[None, start : start + CONTEXT + CHUNK]
        found, state = ours(chunk, state)
        expected, other = theirs.run(None, {"input": chunk, "state": other} | silero.constants)
        assert abs(found - expected) < 1e-4
        assert_close(state, [other], 1e-4)
        odds.append(found.item())
    return np.array(odds)


def test_silero_follows_a_stream_with_its_state():
    time = np.arange(32_000) / 16_000
    vowel = signal.sawtooth(2 * np.pi * 130 * time * (1 + time / 9)) * np.sin(9 * time) ** 2
    assert np.ptp(speech_odds(vowel / 4)) > 0.01


def test_a_detector_with_its_post_processing_finds_the_face_in_a_photograph():
    yolo = MODELS["yolov8n_nms"]
    detect, session = convgen.compile(yolo.network()).load(), yolo.oracle()
    for images, faces in (photograph(320, 288), 1), (np.zeros((2, 3, 64, 96), np.float32), 0):
        assert_close((results := detect(images)), session.run(None, {"images": images}), 1e-4)
        raw, kept = results
        assert len({box for _, _, box in kept}) >= faces == bool(len(kept))
        for image, _, box in kept:
            x, y = raw[image, :2, box] / images.shape[:1:-1]
            assert 0.4 < x < 0.6
            assert 0.2 < y < 0.5


@pytest.mark.long
def test_piper_speaks_a_sentence_that_silero_hears():
    piper = MODELS["piper"]
    speak = convgen.compile(piper.network()).load(seed=0)
    assert_close(speak(**sentence()), piper.oracle().run(None, sentence()), 1e-3)
    first, second = (speak(**sentence(noise=0.667)).ravel() for _ in range(2))
    assert not np.array_equal(first, second)
    assert 2 < len(first) / 22_050 < 5
    odds = speech_odds(np.pad(signal.resample_poly(first, 320, 441), (16_000, 0)))
    assert odds[:30].max() < 0.1 < 0.9 < np.median(odds[32:])
