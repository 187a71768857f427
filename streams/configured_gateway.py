"""The gateway that a bus's settings describe. The stages are pure, so whatever reads a file is here."""

from schemas import load_pack
from streams.gateway.som import SomStage
from streams.gateway.stages import Gateway
from streams.settings import BusSettings


def gateway_for(settings: BusSettings) -> Gateway:
    return Gateway(SomStage(load_pack(settings.schema_dir)), settings.max_message_bytes)
