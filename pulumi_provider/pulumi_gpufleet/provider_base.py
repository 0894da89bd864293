"""What the dynamic providers have in common."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any, ClassVar

from pulumi import dynamic

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError

from .inputs import Props, own, validate
from .unknowns import certain, has_unknown, unreadable


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Pulumi's SDK formats whatever a provider raises as a traceback, and only this setting shortens that."""
    try:
        yield
    except GpufleetError as error:
        sys.tracebacklimit = 0
        raise RuntimeError(str(error)) from None


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise GpufleetError(
            f'needs the Python module {module}. Install it with: pip install "gpufleet[{extra}]"'
        ) from None


def present(values: Props) -> dict[str, Any]:
    """State drops nulls, so a refresh that returned them would look like a change."""
    return {name: value for name, value in values.items() if value is not None}


class Provider(dynamic.ResourceProvider):
    """Pulumi pickles a provider into its state by its class path: each keeps its path, and holds nothing."""

    INPUTS: ClassVar[type]
    serialize_as_secret_always = False

    def _own(self, props: Props) -> dict[str, Any]:
        return own(self.INPUTS, props)

    def _validate(self, props: Props) -> Any:
        return validate(self.INPUTS, props)

    def _complete(self, olds: Props, news: Props) -> dict[str, Any]:
        """More inputs, for valid ones that are all known."""
        return {}

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        with plain_errors():
            try:
                self._validate(unreadable(news))
                # What is unknown in a preview is checked again, with its value, before anything changes.
                return dynamic.CheckResult({**news, **({} if has_unknown(news) else self._complete(_olds, news))}, [])
            except SpecError as error:
                failures = [dynamic.CheckFailure(path, why) for path, why in certain(error.faults, news)]
                return dynamic.CheckResult(dict(news), failures)

    def _differs(self, olds: Props, news: Props) -> bool:
        """By meaning, so that a key written at its default, or 24GB for 24GiB, is no change."""
        old, new = self._own(olds), self._own(news)
        if old == new:
            return False
        try:
            return has_unknown(new) or bool(self._validate(old) != self._validate(new))
        except SpecError:
            return True

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=self._differs(olds, news))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["name"], self._own(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._own(news))
