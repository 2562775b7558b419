"""The modules that declare models. Adding one here changes no other model's key."""

from simkit.models.bias_reduction import firth, firth_variants, log_f, median_bias
from simkit.models.categorical import multinomial, ordinal
from simkit.models.exact import model as exact
from simkit.models.generalised_linear import glm, linear, log_binomial
from simkit.models.stratified import conditional, mantel_haenszel

MODULES = (
    *(glm, firth, firth_variants, median_bias, log_f, exact, log_binomial, linear),
    *(conditional, mantel_haenszel, ordinal, multinomial),
)
