"""Fit a whole batch at once, where a plain function asks `simkit.fit` the same of replicate after replicate.

A lone fit is nearly all Python's overhead. No bit changes, since none depends on a replicate's batch.
"""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from simkit.design.batch import Batch
from simkit.errors import SimkitError
from simkit.inference.estimates import Estimates
from simkit.methods.built_in import BuiltIn
from simkit.methods.protocol import Context, Data

_IN_A_ROW = 4  # replicates that must ask first, lest a slow model that is seldom wanted be fitted to all
CURRENT: ContextVar[FittingAhead | None] = ContextVar("fitting ahead", default=None)


@dataclass
class FittingAhead:
    data: Data
    replicate: int = 0  # that the function has now
    _asked: dict[object, set[int]] = field(default_factory=dict)
    _fits: dict[object, Estimates | None] = field(default_factory=dict)

    def estimates(
        self, model: BuiltIn, context: Context, rows: Batch, terms: Sequence[str]
    ) -> Estimates | None:
        """Give the fit to `rows`, if they are this replicate as it was drawn."""
        if context.layout.levels or not self._is_unchanged(rows, context):
            return None
        key = model, context.layout, context.outcome
        if key not in self._fits:
            asked = self._asked.setdefault(key, set())
            asked.add(self.replicate)
            if not asked.issuperset(range(self.replicate - _IN_A_ROW + 1, self.replicate)):
                return None
            self._fits[key] = None
            with suppress(SimkitError):  # another replicate's fault, which it will meet by itself
                self._fits[key] = model.fit(context, self.data, terms, whole=True).estimates
        if (fits := self._fits[key]) is None:
            return None
        place = slice(self.replicate, self.replicate + 1)
        arrays = {
            name: each[place].copy() for name, each in vars(fits).items() if isinstance(each, np.ndarray)
        }
        return Estimates(fits.terms, **arrays)

    def _is_unchanged(self, rows: Batch, context: Context) -> bool:
        batch, n = self.data.batch, rows.n_rows[0]
        if batch.weights is not None or n != batch.n_rows[self.replicate]:
            return False
        for name in context.layout.formula.variables:
            drawn = batch.columns.get(name)
            if (
                drawn is None
                or drawn[self.replicate % len(drawn), :n].tobytes() != rows.columns[name].tobytes()
            ):
                return False
        return True
