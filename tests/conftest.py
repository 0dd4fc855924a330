"""Hypothesis profiles. `--hypothesis-profile=long` draws fresh cases, and twenty times as many."""

from hypothesis import HealthCheck, Phase, settings

# Most examples compile a kernel, so shrinking a failure takes minutes: only `long` does it.
settings.register_profile(
    "seeded",
    max_examples=100,
    derandomize=True,
    deadline=None,
    phases=(Phase.explicit, Phase.generate),
    suppress_health_check=(HealthCheck.too_slow,),
)
settings.register_profile(
    "long",
    settings.get_profile("seeded"),
    max_examples=2000,
    derandomize=False,
    phases=(Phase.explicit, Phase.generate, Phase.shrink),
    print_blob=True,
)
settings.load_profile("seeded")
