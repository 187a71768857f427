"""Bodies of the routes about sessions, workspaces and connections."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from somgate.portal.shapes import Instant
from streams.registry.model import Label, Principal, Quota, Rate, Role, SystemIds, TypePatterns, Url, WorkspaceName

Ownership = Literal["warn", "refuse"]
UnknownTypes = Literal["allow", "refuse"]


class Session(Struct):
    """`workspace` is null for the bus's admin. `index` says whether this ingress keeps one."""

    who: str
    role: Role
    workspace: str | None
    index: bool


class WorkspaceView(Struct):
    name: str
    ownership: Ownership
    unknown_types: UnknownTypes
    created_at: Instant


class Policy(Struct, forbid_unknown_fields=True, kw_only=True):
    ownership: Ownership | UnsetType = UNSET
    unknown_types: UnknownTypes | UnsetType = UNSET


class NewWorkspace(Policy, kw_only=True):
    name: WorkspaceName


class ConnectionView(Struct):
    client_id: str
    workspace: str
    name: str
    role: Role
    status: Literal["active", "suspended", "deleted", "unverified"]
    system_ids: list[str]
    message_types: list[str]
    daily_quota: int | None
    rate_limit: float | None
    principal: Principal | None
    jwks_uri: str | None
    created_at: Instant
    rotated_at: Instant | None


class ConnectionWithSecret(ConnectionView):
    """The secret is never shown again. A connection with a principal has none."""

    client_secret: str | None


class ConnectionWithChallenge(ConnectionView):
    challenge: str


class Grants(Struct, forbid_unknown_fields=True, kw_only=True):
    """Members that are left out stay as they are. Null lifts a quota, or restores the bus's rate limit."""

    name: Label | UnsetType = UNSET
    system_ids: SystemIds | UnsetType = UNSET
    message_types: TypePatterns | UnsetType = UNSET
    daily_quota: Quota | UnsetType | None = UNSET
    rate_limit: Rate | UnsetType | None = UNSET


class NewConnection(Struct, forbid_unknown_fields=True):
    """Only the bus's admin may give a principal. `jwks_uri` names its issuer's keys, in place of discovery."""

    name: Label
    role: Role = "producer"
    system_ids: SystemIds = ()
    message_types: TypePatterns = ("*",)
    daily_quota: Quota | None = None
    rate_limit: Rate | None = None
    principal: Principal | None = None
    jwks_uri: Url | None = None
