"""The table of fault kinds agrees with the profile's model."""

from typing import get_args

import pytest
from pydantic import ValidationError

from loadgen.faults.kinds import KINDS, Hit, SignoffScope, signoff_faults, web_presets
from loadgen.profile.models.stages import FAULT_SETTINGS, Fault, FaultKind

COMMON_FIELDS = {"dependency", "kind", "tool", "probability", "after", "lasts", "step"}
REQUIRED = {"latency": {"delay": "1s"}, "rate_limit": {"requests": 1}}


def test_every_kind_that_a_profile_accepts_has_a_row():
    assert set(get_args(FaultKind)) - set(KINDS) == set()


def test_every_row_is_a_kind_that_a_profile_accepts():
    assert set(KINDS) - set(get_args(FaultKind)) == set()


def test_every_setting_belongs_to_a_kind():
    settings = {name for each in FAULT_SETTINGS.values() for name in each.names}
    assert settings == set(Fault.model_fields) - COMMON_FIELDS
    assert set(FAULT_SETTINGS) <= set(KINDS)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "reset", "delay": "1s"}, "it is for latency or timeout or status or stall"),
        ({"kind": "latency"}, "needs one of: delay"),
        ({"kind": "rate_limit", "per": "1s"}, "needs one of: requests, tokens"),
        ({"kind": "rate_limit", "requests": 1, "tokens": 1}, "do not go together"),
    ],
)
def test_settings_that_do_not_fit_the_kind_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        Fault.model_validate({"dependency": "shop", **keys})


def test_every_web_preset_and_signoff_fault_is_valid():
    specs = web_presets()
    for scope in get_args(SignoffScope):
        specs += signoff_faults(scope)
    kinds = {Fault.model_validate({"dependency": "shop", **spec}).kind for spec in specs}
    assert kinds == {kind for kind, row in KINDS.items() if row.web_presets or row.signoff}


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_asks_for_a_quota_or_an_earlier_reply_only_if_it_needs_one(kind):
    row, fault = KINDS[kind], Fault(dependency="shop", kind=kind, **REQUIRED.get(kind, {}))
    earlier = (b"{}", "application/json")
    assert Hit(fault, (0, 0), 1, wait_s=1, earlier=earlier).effect_for().kind == kind
    assert (Hit(fault, (0, 0), 1, earlier=earlier).effect_for() is None) == row.needs_quota
    assert (Hit(fault, (0, 0), 1, wait_s=1).effect_for() is None) == row.needs_earlier_reply
