"""The methods by name: each module in methods/ holds one, as `METHOD`."""

from __future__ import annotations

import pkgutil
from importlib import import_module

from cellfrac.deconv import methods
from cellfrac.deconv.contract import Method
from cellfrac.errors import InputError

REFERENCE_DEFAULT = "cellfrac"
MODEL_DEFAULT = "base"


def method_names() -> list[str]:
    modules = pkgutil.iter_modules(methods.__path__)
    return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]


def get_method(name: str) -> Method:
    spelled = name.strip().lower().replace("_", "-")
    if spelled not in method_names():
        raise InputError(f"There is no method {name!r}. Choose from: {', '.join(method_names())}.")
    return import_module(f"{methods.__name__}.{spelled.replace('-', '_')}").METHOD


def all_methods() -> list[Method]:
    return [get_method(name) for name in method_names()]
