import re

import pytest

from convgen import Target, TargetError


def test_the_host_is_described_well_enough_to_name_it_elsewhere():
    host = Target("cpu")
    assert Target(host.name, features=host.features, caches=host.caches) == host


def test_a_model_brings_its_features_and_caches():
    assert "avx2" in Target("cpu:x86-64-v3").features
    assert "avx512f" not in Target("cpu:x86-64-v3").features
    assert Target("cpu:neoverse-v1").caches == (64 * 1024, 1024 * 1024)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("tpu", {}, "target='tpu' must be one of cpu"),
        ("cpu:pentium", {}, "Unknown CPU 'pentium'"),
        ("cpu", {"shared_memory": 4096}, "shared_memory=4096 does not apply to cpu"),
        ("cpu", {"caches": (1, 2)}, "caches[0]=1 must be at least 4096"),
        ("cpu:x86-64-v3", {"features": ["sve"]}, "features=['sve'] would go unused"),
    ],
)
def test_a_bad_target_is_refused_by_name(name, fields, message):
    with pytest.raises(TargetError, match=re.escape(message)):
        Target(name, **fields)
