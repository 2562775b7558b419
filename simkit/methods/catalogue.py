"""The steps, in the order in which they run. A key is also the name of its module in steps/."""

STEPS = frozendict(
    subset="A condition on rows, such as age > 50.",
    bootstrap="The number of resamples, or options such as {resamples: 2000, interval: bca}.",
    sampling_weights="An expression, such as 1 / p. Errors are then a sandwich.",
)
