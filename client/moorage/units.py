"""Quantities as people read them."""

from datetime import timedelta

GB = 1 << 30


def format_gb(size: float) -> str:
    return format_bytes(size * GB)


def format_bytes(size: float) -> str:
    for unit, factor in (("TB", 1 << 40), ("GB", GB), ("MB", 1 << 20), ("KB", 1 << 10)):
        if size >= factor:
            return f"{round(size / factor, 1):g} {unit}"
    return count_of(round(size), "byte")


def format_duration(duration: timedelta) -> str:
    """The two largest units, as in `1h30m`."""
    seconds = duration.total_seconds()
    if seconds < 1:
        return f"{max(0, round(seconds, 2)):g}s"
    rest = round(seconds)
    parts: list[str] = []
    for unit, factor in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, rest = divmod(rest, factor)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2])


def count_of(amount: float, noun: str) -> str:
    return f"{round(amount, 2):,.12g} {noun}{'' if amount == 1 else 's'}"


def dollars(price: float) -> str:
    return f"${price:,.4f}" if price < 1 else f"${price:,.2f}"


def spent(amount: float) -> str:
    return "$0" if not amount else "<$0.0001" if amount < 0.00005 else dollars(amount)


def capitalized(phrase: str) -> str:
    """Unlike `str.capitalize`, it leaves the rest as it is."""
    return phrase[:1].upper() + phrase[1:]
