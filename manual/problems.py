"""How a fault in the manual is reported."""

import logging

_logger = logging.getLogger("mkdocs.manual")


def report(problem: str) -> None:
    """The strict build goes on, so that one run shows every problem, and fails at its end."""
    _logger.warning(problem)
