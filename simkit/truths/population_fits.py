"""Fit a model to a population's points. The log-binomial model must also respect the covariates' support."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simkit.data.support import Corner, Support
from simkit.design.matrices import Design
from simkit.inference.estimates import Estimates, Request, Settings
from simkit.methods.built_in import BuiltIn
from simkit.methods.protocol import Context, Data
from simkit.methods.single_fit import Fits
from simkit.models.registry import fit_model
from simkit.numerics.arrays import Floats

_MOST_CORNERS = 40


class NoLimit(Exception):
    """The log-binomial likelihood of the population has no maximum."""


@dataclass(frozen=True)
class PopulationModel(BuiltIn):
    """A plain model. Given the `support`, it keeps the risk at or below 1 there, and notes the `corners`."""

    support: Support | None = None
    corners: list[Corner] = field(default_factory=list)

    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        design = replace(data.design(context), sampling_weights=None)  # a limit needs no sandwich
        if self.support is None:
            return Fits(_fit_population(design, self.settings, []))
        return Fits(_fit_within(self.support, design, self.settings, self.corners))


def _fit_population(design: Design, settings: Settings, corners: list[Corner]) -> Estimates:
    """Fit each scramble, with the risk bounded by 1 at the corners."""
    if corners and design.weights is not None:

        def longer(values: Any, extra: Any) -> Any:
            added = np.broadcast_to(extra, (*values.shape[:-1], len(corners)))
            return np.concatenate([values, added], axis=-1)

        # An event of next to no weight adds nothing to the likelihood but the bound on its risk.
        offsets = [corner.offset for corner in corners]
        design = replace(
            design,
            X=longer(design.X, np.stack([corner.x for corner in corners], axis=1)),
            y=longer(design.y, 1.0),
            n_rows=design.n_rows + len(corners),
            weights=longer(design.weights, 1e-12 * design.weights[0].sum()),
            offset=None if design.offset is None else longer(design.offset, offsets),
        )
    return fit_model(design, settings, Request(frozenset(), whole_fit=True))


def _fit_within(support: Support, design: Design, settings: Settings, corners: list[Corner]) -> Estimates:
    """Fit the log-binomial model, adding the worst corner until none is left."""
    usual = np.abs(design.X).max(axis=(0, 2))
    while True:
        estimates = _fit_population(design, settings, corners)
        betas = np.nan_to_num(estimates.estimate, posinf=0.0, neginf=0.0)
        corner = support.highest(betas.mean(axis=0))
        if _is_unbounded(corner, usual):
            corner = support.highest(_without_noise(betas, design))
        if _is_unbounded(corner, usual):
            if corner.eta > 1e-7:
                raise NoLimit("the covariates are unbounded towards rising risk")
            return estimates
        # A first corner that nearly binds is taken too, since it may bind on other points.
        if corner.eta <= (1e-7 if corners else -0.1) or len(corners) == _MOST_CORNERS:
            return estimates
        corners.append(corner)


def _without_noise(betas: Floats, design: Design) -> Floats:
    """A slope that is 0 but for the error of integration makes no risk rise."""
    beta, error = betas.mean(axis=0), betas.std(axis=0) / np.sqrt(len(betas))
    spread = design.X[0].std(axis=1)
    return np.where((np.abs(beta) * spread <= np.maximum(5 * error * spread, 1e-4)) & (spread > 0), 0.0, beta)


def _is_unbounded(corner: Corner, usual: Floats) -> bool:
    # A draw can be infinite and its column not, as in clip(normal(0, 1), -2, 2).
    beyond = corner.infinitely_far and (np.abs(corner.x) > 10 * usual).any()
    return bool(beyond or not np.isfinite(corner.x).all())
