"""Monte Carlo studies of regression with binary outcomes."""

from simkit.errors import SimkitError

# Imported on first use, so that `simkit --help` and the workers do not pay for what they never call.
lazy from simkit.analysis.fitting import fit
lazy from simkit.language.user_code import batched
lazy from simkit.measures.frames import summarize
lazy from simkit.published.reproducing import reproduce
lazy from simkit.running.results import load
lazy from simkit.running.runner import run

__all__ = ["SimkitError", "batched", "fit", "load", "reproduce", "run", "summarize"]
