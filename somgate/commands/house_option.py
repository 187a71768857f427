"""The `--rules` option of `check` and `explain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from somgate.commands.target import fail
from somgate.display import printable

if TYPE_CHECKING:
    from streams.gateway.house import HouseRule

RulesOption = Annotated[
    str | None,
    typer.Option(envvar="SOMGATE_RULES", metavar="MODULE", help="Add the house rules in this module or .py file."),
]


def house_rules_or_exit(name: str | None) -> tuple["HouseRule", ...]:
    from streams.house_module import HouseModuleError, load_house_rules

    try:
        return load_house_rules(name)
    except HouseModuleError as error:
        fail(printable(str(error)))
