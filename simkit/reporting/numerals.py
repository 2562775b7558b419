"""Write numbers with no more digits than they deserve."""

import math

# Beyond these, fixed notation is mostly zeros.
_MOST_DECIMALS = 8
_LARGEST = 1e7


class Numeral(str):
    """Numbers that simkit has written out. Tables align them on the right, and never take them for text."""

    __slots__ = ()


def numeral(value: float, digits: int = 4) -> Numeral:
    """Write a number to some significant digits, or all those before the point. NaN gives nothing."""
    if value != value:
        return Numeral("")
    if 10**digits - 0.5 <= abs(value) < _LARGEST:
        return Numeral(f"{value:.0f}")
    return Numeral(f"{value + 0.0:.{digits}g}")


def with_error(value: float, mcse: float) -> Numeral:
    """Write `0.951 (0.003)`, or the value alone where it has no Monte Carlo error."""
    shown, error = rounded(value, mcse)
    return Numeral(f"{shown} ({error})") if error and mcse != 0 else shown


def rounded(value: float, mcse: float, extra_digits: int = 0) -> tuple[Numeral, Numeral]:
    """Round a value and its error at the error's first digit, or its second if the first is 1."""
    if not math.isfinite(value):
        return numeral(value), Numeral("")
    if not 0 < mcse < math.inf:
        return numeral(value, 4 + 6 * extra_digits), numeral(mcse)
    # A value that is constant but for rounding error has an "error" that would ask for 17 digits.
    place = math.floor(math.log10(max(mcse, 1e-9 * abs(value)) / 1.95)) - extra_digits
    if place >= -_MOST_DECIMALS and max(abs(value), mcse) < _LARGEST:
        decimals = max(0, -place)
        # Adding 0.0 turns -0.0 into 0.0.
        shown, error = (f"{round(number, -place) + 0.0:.{decimals}f}" for number in (value, mcse))
    else:
        shown, error = (_scientific(round(number, -place), place) for number in (value, mcse))
    return Numeral(shown), Numeral(error)


def percent(share: float) -> str:
    """Write a share briefly, but never round it to none or to all."""
    if 0.999 < share < 1 - 1e-12:
        return ">99.9%"
    if 0.99 < share <= 0.999:
        return f"{share:.1%}"
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def duration(seconds: float) -> str:
    """Write an expected time."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{max(seconds, 0.1):.1f} s"


def _scientific(number: float, place: int) -> str:
    if number == 0:
        return "0"
    exponent = int(f"{number:.12e}".partition("e")[2])
    return f"{number:.{max(0, exponent - place)}e}"
