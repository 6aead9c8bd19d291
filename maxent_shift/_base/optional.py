"""Packages that only some functions need."""

import importlib
from typing import Any


class _Cvxpy:
    """Stands for cvxpy, which is slow to import, and imports it when it is first used."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("cvxpy"), name)


cp: Any = _Cvxpy()


def require_package(module: str, asker: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{asker} needs {package}, which cannot be imported. Run: pip install {package}"
        ) from error
