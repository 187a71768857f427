"""Bodies of the routes about sessions, workspaces and connections."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from ingress.portal.paging import Paged
from ingress.portal.shapes import ConnectionStatus, Instant
from streams.registry import model
from streams.registry.identity.people import Roles

Ownership = Literal["warn", "refuse"]
UnknownTypes = Literal["allow", "refuse"]
KilledStories = Literal["warn", "refuse"]
WebhookUrl = Annotated[str, Meta(description="Only admins see more of it than its scheme, host and port.")]


class Session(Struct):
    """`workspace` is null for the bus's admin. `index` says whether this ingress keeps one.

    A person has `roles`, by workspace or `*` for all. `role` and `workspace` are then the first of those.
    """

    who: str
    role: model.Role
    workspace: str | None
    index: bool
    roles: Roles | UnsetType = UNSET


class WorkspaceView(Struct):
    name: str
    ownership: Ownership
    unknown_types: UnknownTypes
    killed_stories: KilledStories
    keep_snapshots: bool
    own_topics: bool
    kill_deadline_seconds: float
    allowed_origins: list[str]
    alarm_url: WebhookUrl | None
    created_at: Instant


class WorkspaceWithSecret(WorkspaceView):
    """`alarm_secret` comes with the first `alarm_url` and with a rotation, and is never shown again."""

    alarm_secret: str | UnsetType = UNSET


class Policy(Struct, forbid_unknown_fields=True, kw_only=True):
    ownership: Ownership | UnsetType = UNSET
    unknown_types: UnknownTypes | UnsetType = UNSET
    killed_stories: KilledStories | UnsetType = UNSET
    keep_snapshots: bool | UnsetType = UNSET
    own_topics: bool | UnsetType = UNSET
    kill_deadline_seconds: model.KillDeadline | UnsetType = UNSET
    allowed_origins: model.Origins | UnsetType = UNSET
    alarm_url: model.Url | UnsetType | None = UNSET


class NewWorkspace(Policy, kw_only=True):
    name: model.WorkspaceName


class ConnectionView(Struct):
    client_id: str
    workspace: str
    name: str
    role: model.Role
    status: ConnectionStatus
    system_ids: list[str]
    message_types: list[str]
    daily_quota: int | None
    rate_limit: float | None
    principal: model.Principal | None
    jwks_uri: str | None
    read_snapshots: bool
    max_receives: int | None
    kill_wait_seconds: float | None
    push_url: WebhookUrl | None
    start: str
    skills: list[model.Skill]
    created_at: Instant
    rotated_at: Instant | None
    old_secret_ends_at: Annotated[Instant | None, Meta(description="The end of the last rotation's overlap, if any.")]
    old_secret_used_at: Annotated[Instant | None, Meta(description="Its last use in that overlap, to the minute.")]


class ConnectionWithPushSecret(ConnectionView, kw_only=True):
    """`push_secret` comes with the first `push_url` and with a rotation, and is never shown again."""

    push_secret: str | UnsetType = UNSET


class ConnectionWithSecret(ConnectionWithPushSecret):
    """The secret is never shown again. A connection with a principal has none."""

    client_secret: str | None


class ConnectionWithChallenge(ConnectionView):
    challenge: str


class SecretRotation(Struct, forbid_unknown_fields=True):
    """The earlier secrets and their tokens go on working for `overlap_seconds` at most. The body may be left out."""

    overlap_seconds: model.Overlap = 0


class ConnectionQuery(Paged, kw_only=True):
    deleted: Annotated[bool, Meta(description="List the deleted ones too.")] = False


class Grants(Struct, forbid_unknown_fields=True, kw_only=True):
    """Members that are left out stay as they are. Null lifts a quota, or restores the bus's rate limit.

    `expected` holds members as they were last read. If one has changed since, nothing is saved.
    """

    name: model.Label | UnsetType = UNSET
    system_ids: model.SystemIds | UnsetType = UNSET
    message_types: model.TypePatterns | UnsetType = UNSET
    daily_quota: model.Quota | UnsetType | None = UNSET
    rate_limit: model.Rate | UnsetType | None = UNSET
    read_snapshots: bool | UnsetType = UNSET
    max_receives: model.MaxReceives | UnsetType | None = UNSET
    kill_wait_seconds: model.KillWait | UnsetType | None = UNSET
    push_url: model.Url | UnsetType | None = UNSET
    skills: model.Skills | UnsetType = UNSET
    expected: dict[str, Any] = {}


class NewConnection(Struct, forbid_unknown_fields=True):
    """Only the bus's admin may give a principal, or the `client_id` and `client_secret` of another bus.

    `jwks_uri` names the keys of the principal's issuer, in place of discovery.
    """

    name: model.Label
    role: model.Role = "producer"
    system_ids: model.SystemIds = ()
    message_types: model.TypePatterns = ("*",)
    daily_quota: model.Quota | None = None
    rate_limit: model.Rate | None = None
    principal: model.Principal | None = None
    jwks_uri: model.Url | None = None
    read_snapshots: bool = False
    max_receives: model.MaxReceives | None = 10
    kill_wait_seconds: model.KillWait | None = 5
    push_url: model.Url | None = None
    start: model.Start = "now"
    skills: model.Skills = ()
    client_id: model.ClientId | None = None
    client_secret: model.ClientSecret | None = None
