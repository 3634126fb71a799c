"""Shares as text."""


def percentage(share: float, digits: int = 6) -> str:
    """A share with up to that many significant digits and no exponent, such as 5% or 0.00003%."""
    rounded = float(f"{100 * share:.{digits}g}")
    return f"{rounded:z.9f}".rstrip("0").removesuffix(".") + "%"
