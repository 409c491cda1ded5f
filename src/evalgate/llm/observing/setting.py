"""Holds the settings that observing takes from the layers above it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from evalgate.llm.prices import Prices
from evalgate.tracing.threads import carry


class Setting(NamedTuple):
    prices: Prices
    # Whether a replay's mocks can answer in place of the tool of this name.
    is_mockable: Callable[[str], bool]


_DEFAULT = Setting(Prices(), lambda name: False)
_current: ContextVar[Setting] = ContextVar("evalgate_observing", default=_DEFAULT)
carry(_current)
enter_setting = _current.set
current_setting = _current.get
