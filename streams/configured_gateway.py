"""The gateway that a bus's settings describe. The stages are pure, so whatever reads a file is here."""

from schemas import load_pack
from streams.gateway.house import HouseRule
from streams.gateway.som import SomStage
from streams.gateway.stages import Gateway
from streams.house_module import HouseModuleError, load_house_rules
from streams.logs import fields, log
from streams.settings import BusSettings, SetupError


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
