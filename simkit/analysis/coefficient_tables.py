"""A fit's coefficients and ratios, and what separation means for them."""

import numpy as np
import pandas as pd

from simkit.analysis.fitted import Fitted
from simkit.errors import SimkitError
from simkit.estimands.rows import NUMBERS
from simkit.inference.estimates import STATUS_NAMES, Separation, Status


def coefficient_table(fitted: Fitted) -> pd.DataFrame:
    estimates = fitted.estimates
    columns = {name: getattr(estimates, name)[0] for name in NUMBERS}
    status = [STATUS_NAMES[code] for code in estimates.status[0]]
    return pd.DataFrame(columns | {"status": status}, pd.Index(fitted.term_names, name="term"))


def ratio_name(fitted: Fitted) -> str | None:
    """Say what the exponential of a slope is, if it is anything."""
    if fitted.model.link == "log":
        risks = fitted.outcome.kind == "binary" and fitted.design.offset is None
        return "risk_ratio" if risks else "rate_ratio"
    return "odds_ratio" if fitted.model.link.endswith("logit") else None


@np.errstate(over="ignore")
def ratio_table(fitted: Fitted) -> pd.DataFrame:
    """Exponentiate the slopes and their limits. Intercepts and cutpoints are no ratios."""
    if (name := ratio_name(fitted)) is None:
        raise SimkitError(
            f"the coefficients of {fitted.model.name!r} are not logarithms of ratios. "
            "fit.contrast('risk_ratio', of=...) gives a ratio for any link."
        )
    terms, slopes = fitted.estimates.terms, fitted.design.terms[fitted.design.has_intercept :]
    if fitted.model.link == "multinomial_logit":
        terms = tuple(term.partition(":")[2] for term in terms)
    table = coefficient_table(fitted).loc[[term in slopes for term in terms], ["estimate", "lower", "upper"]]
    return np.exp(table).rename(columns={"estimate": name})


def separation_in_words(*fits: Fitted) -> str:
    """Say whether the data are separated, and what that does to each of some fits of one formula."""
    code = max(fitted.estimates.separation[0] for fitted in fits)
    outcome = fits[0].sample.outcome.name
    if code == Separation.NOT_APPLICABLE:
        return ""
    if code == Separation.NONE:
        return f"There is no separation: the values of {outcome} overlap across the covariates."
    if np.ptp(fits[0].outcome.y) == 0:
        cause = f"Complete separation: {outcome} is the same in every row, so nothing shows what affects it."
    elif code == Separation.COMPLETE:
        cause = f"Complete separation: the covariates predict {outcome} without error in every row."
    else:
        cause = f"Quasi-complete separation: the covariates predict {outcome} without error in some rows."
    sentences, finite = [cause], []
    for fitted in fits:
        name, status = fitted.model.name, fitted.estimates.status[0]
        lost = np.array(fitted.term_names)[np.isin(status, (Status.INFINITE, Status.UNDETERMINED))]
        if len(lost):
            sentences.append(f"So {name} has no finite estimate of {', '.join(lost)}, however long it runs.")
        elif np.isin(status, (Status.FALSE_CONVERGENCE, Status.ITERATION_LIMIT)).any():
            sentences.append(f"The estimates of {name} only show where R's iterations stop.")
        elif (status < Status.INFINITE).any():
            finite.append(name)
    if finite:
        sentences.append(f"The estimates of {', '.join(finite)} are finite; judge them by their intervals.")
    elif fits[0].outcome.kind == "binary":
        sentences.append(f"Try the model {'firth' if fits[0].design.strata is None else 'exact'}.")
    return " ".join(sentences)
