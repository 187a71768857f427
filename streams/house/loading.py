"""The gateway that a bus's settings describe, with the house rules of the module that SOMGATE_RULES names."""

import importlib
import inspect
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source, find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from schemas import load_pack
from streams.bus.logs import fields, log
from streams.bus.settings import BusSettings, SetupError
from streams.gateway.conformance.som import SomStage
from streams.gateway.house import HouseRule, takes_link
from streams.gateway.stages import Gateway

_FILE_MODULE = "somgate_house_rules"  # not the file's own name, which might replace a module that is in use


class HouseModuleError(Exception):
    """The message is one line, and names the module and the cause."""


def load_house_rules(name: str | None) -> tuple[HouseRule, ...]:
    """`name` is a module's, or the path of a .py file. Raises HouseModuleError."""
    if not name:
        return ()
    try:
        module = _import(name)
        rules = tuple(_rule(each, getattr(module, each)) for each in _rule_names(module))
        if not rules:
            raise HouseModuleError("it defines no public function. List imported ones in __all__")
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, HouseModuleError) else cause_and_place(error)
        raise HouseModuleError(f"The house rules {name!r} cannot be loaded: {cause}.") from error
    return rules


def cause_and_place(error: BaseException) -> str:
    """One line, with the innermost place that is not in somgate or in Python's own library."""
    ours = ("<", f"{Path(__file__).parents[1]}{os.sep}", f"{Path(inspect.__file__).parent}{os.sep}")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return " ".join(f"{type(error).__name__}: {error}{place}".split())


def _import(name: str) -> ModuleType:
    if name.lower().endswith(".py") or os.sep in name:
        return _import_file(Path(name).expanduser().absolute())
    if (beside := Path.cwd() / f"{name}.py").is_file():
        return _import_file(beside)
    if not all(part.isidentifier() for part in name.split(".")):
        raise HouseModuleError("name one module, such as newsroom.rules, or one .py file")
    package = name.partition(".")[0]
    if find_spec(package) is None:
        _search_last(Path.cwd())
    if find_spec(package) is None:
        raise HouseModuleError(f"no module {package} is installed, on PYTHONPATH, or in {Path.cwd()}")
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(_FILE_MODULE, path, loader=(loader := SourceFileLoader(_FILE_MODULE, str(path))))
    if spec is None or path.suffix.lower() != ".py" or not path.is_file():
        raise HouseModuleError(f"there is no .py file at {path}")
    try:
        decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise HouseModuleError("Python cannot read its encoding. Save it as UTF-8") from None
    _search_last(path.parent)  # it may import its neighbours
    module = sys.modules[_FILE_MODULE] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _search_last(folder: Path) -> None:
    """Last, so that nothing in the folder can shadow somgate or a library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _rule_names(module: ModuleType) -> list[str]:
    if hasattr(module, "__all__"):
        return list(dict.fromkeys(module.__all__))
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and _is_function(value) and _is_from(module, value)
    ]


def _is_function(value: Any) -> bool:
    return inspect.isfunction(inspect.unwrap(value))


def _is_from(module: ModuleType, function: Any) -> bool:
    """A decorator from elsewhere may hide where a function was written, and its rule must not go missing for that."""
    return function.__module__ == module.__name__ or "<locals>" in function.__qualname__


def _rule(name: str, function: Any) -> HouseRule:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise HouseModuleError(f"{name} is async, and a house rule must be a plain function")
    try:
        inspect.signature(function).bind("message", "story", **({"link": None} if takes_link(function) else {}))
    except TypeError:
        advice = "If it is no rule, start its name with _, or list only the rules in __all__"
        raise HouseModuleError(f"{name} cannot be called as {name}(message, story). {advice}") from None
    return HouseRule.of(name, function)


def gateway_for(settings: BusSettings) -> Gateway:
    """Raises SetupError or PackError."""
    return Gateway(SomStage(load_pack(settings.schema_dir)), settings.max_message_bytes, house_rules_for(settings))


def house_rules_for(settings: BusSettings) -> tuple[HouseRule, ...]:
    """Raises SetupError."""
    try:
        rules = load_house_rules(settings.rules)
    except HouseModuleError as error:
        raise SetupError(f"SOMGATE_RULES: {error}") from error
    if rules:
        log.info("House rules loaded", extra=fields(module=settings.rules, rules=[each.rule.id for each in rules]))
    return rules
