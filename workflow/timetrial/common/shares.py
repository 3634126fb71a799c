"""Shares as text."""


def percentage(share: float) -> str:
    """A share with all its digits and no exponent, such as 5% or 0.00003%."""
    digits = f"{100 * share:z.9f}".rstrip("0").removesuffix(".")
    return f"{digits}%"
