"""The one list of stages, in the order in which a message meets them.

The rule table, the catalogue and the Playground take ids, order and titles from here. `stages` has the code.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple


class StageInfo(NamedTuple):
    id: str  # programs see it, so it never changes
    title: str
    heading: str  # over its rules in the catalogue
    in_gateway: bool  # False: the ingress or the worker does it, around the gateway's stages


STAGES = (
    StageInfo("door", "Firewall", "Firewall and rate limits", in_gateway=False),
    StageInfo("size", "Size", "Size", in_gateway=True),
    StageInfo("identity", "Identity", "Identity", in_gateway=False),
    StageInfo("json", "JSON", "JSON", in_gateway=True),
    StageInfo("som", "SOM", "SOM version and type", in_gateway=True),
    StageInfo("grants", "Grants", "Grants", in_gateway=True),
    StageInfo("idempotency", "Idempotency", "Idempotency", in_gateway=True),
    StageInfo("sequence", "Sequence", "Snapshot sequence", in_gateway=True),
    StageInfo("ownership", "Ownership", "Ownership", in_gateway=True),
    StageInfo("kill", "Kill", "After a kill", in_gateway=True),
    StageInfo("house", "House rules", "House rules", in_gateway=True),
    StageInfo("commit", "Commit", "Commit", in_gateway=False),
    StageInfo("request", "Requests", "Requests", in_gateway=False),
    StageInfo("delivery", "Delivery", "Queues and snapshots", in_gateway=False),
)
STAGE_BY_ID = {stage.id: stage for stage in STAGES}

if TYPE_CHECKING:
    Stage = str
else:
    Stage = Literal[tuple(STAGE_BY_ID)]  # the API description lists these


def gateway_stages(with_house_rules: bool) -> list[Stage]:
    return [stage.id for stage in STAGES if stage.in_gateway and (with_house_rules or stage.id != "house")]
