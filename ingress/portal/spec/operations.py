"""What each route takes and answers, by the route's name. A test holds this table against the router."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ingress.portal import registry_shapes as registry
from ingress.portal import shapes
from ingress.portal.calls import BUS, TENANT
from ingress.portal.items import Action, Item, Refusal
from ingress.portal.pages import TYPES
from ingress.portal.paging import Page, Paged
from ingress.portal.routes import evidence, idempotency, playground, upkeep
from ingress.portal.routes.connections import CONNECTION
from ingress.portal.routes.vendor_schemas.route import SCHEMA, SCHEMA_LIST
from ingress.portal.routes.vendor_schemas.shapes import DOCUMENT, SchemaSummary
from ingress.portal.routes.webhooks import shapes as webhooks
from ingress.portal.routes.webhooks.route import OF_ALARMS, OF_CONSUMER
from ingress.portal.sign_in import shapes as sign_in
from ingress.portal.sign_in.route import SIGN_IN
from ingress.portal.spec.components import Json, ref
from ingress.routes import alarms, links
from ingress.routes import queue_shapes as queues
from ingress.routes.bulk.route import MAX_EVENTS
from ingress.routes.importing import import_file, imports
from ingress.routes.queues import CONSUMERS, QUEUE
from streams.gateway.files.last_snapshots import SNAPSHOTS_IN_A_CALL
from streams.registry.identity.tokens import SCOPE
from streams.wire.alarms import Alarm

Who = (
    Literal["public", "anyone", "producer", "outside", "reader", "admin", "bus-admin", "client"]
    | Literal["consumer", "queue-reader", "queue-admin", "snapshot-reader", "link-reader", "scraper"]
)


class Media(dict[str, Any]):
    """Schemas by media type, for a body that is not plain JSON."""


@dataclass(frozen=True)
class Operation:
    """A body or an answer is a msgspec type, a JSON Schema, or Media. Common refusals are added for all."""

    name: str
    route: str
    who: Who
    summary: str
    answer: Any
    query: Any = None
    body: Any = None
    status: int = 200
    more: dict[int, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    needs_body: bool = True


def _object(*optional: str, **members: Json) -> Json:
    return {"type": "object", "required": [name for name in members if name not in optional], "properties": members}


def _closed(**members: Json) -> Json:
    return _object(**members) | {"additionalProperties": False}


_TEXT = {"type": "string"}
_OK = _object(status={"const": "ok"})
_HTML = Media({"text/html": _TEXT})
_EVENT = _object(event={"enum": ["link", "alarm", "caught_up", "heartbeat"]}, data=_TEXT | {"description": "JSON."})
_EVENTS = Media({"text/event-stream": _EVENT})
_STORY_PATH = f"{TENANT}/stories/{{story_id}}"
_EVENT_STATUS = _object(status={"enum": ["ACCEPTED", "DUPLICATE", "FAILED"]}, status_code={"type": "integer"})
_EVENT_VERDICTS = [{"allOf": [ref(kind), _EVENT_STATUS]} for kind in ("Accepted", "Duplicate", "Refused")]
_SNAPSHOTS = {"type": "array", "items": ref("Message"), "minItems": 1, "maxItems": SNAPSHOTS_IN_A_CALL}
_HANDOFF = _closed(owner=_TEXT | {"minLength": 1, "maxLength": 1024, "description": "A system id. It is trimmed."})
_IDEMPOTENCY = {idempotency.HEADER: "16 to 128 printable ASCII characters. A repeat creates no second connection."}
_VERDICTS = {200: ref("Duplicate"), 409: ref("Refused")}
_SIGN_IN_REFUSALS = {401: ref("Refused"), 404: ref("Refused")}

SCHEMAS = {
    "Bulk": _object(events={"type": "array", "items": ref("Message"), "minItems": 1, "maxItems": MAX_EVENTS}),
    "BulkVerdicts": _object(events={"type": "array", "items": {"oneOf": _EVENT_VERDICTS}}),
    "StoryState": _object(
        story_id=_TEXT,
        sequence_number={"type": "integer"},
        updated_at=_TEXT,
        story_type=_TEXT,
        correlation_id=_TEXT,
        members={"type": "array", "items": _TEXT},
        assets={"type": "object", "additionalProperties": _TEXT, "description": "Asset types by asset id."},
        writer=_TEXT,
        killed={"type": "boolean"},
        killed_at={"type": ["string", "null"]},
        owner=_TEXT,
    ),
    "TokenRequest": _object(
        *("scope", "client_id", "client_secret"),
        grant_type={"const": "client_credentials"},
        scope={"const": SCOPE},
        client_id=_TEXT,
        client_secret=_TEXT,
    ),
    "Token": _object(access_token=_TEXT, token_type={"const": "Bearer"}, expires_in={"type": "integer"}, scope=_TEXT),
    "OAuthError": _object(error=_TEXT, error_description=_TEXT),
}

# fmt: off
_AUDIT = [
    Operation("refusals", f"GET {TENANT}/refusals", "reader",
              "List refusals, newest first", Page[Refusal], shapes.RefusalQuery),
    Operation("chart", f"GET {TENANT}/refusals/chart", "reader",
              "Count refusals by rule over time", shapes.Chart, shapes.RefusalFilter),
    Operation("export", f"GET {TENANT}/refusals/export", "reader", "Download every refusal that matches",
              Media({"application/x-ndjson": _TEXT, "text/csv": _TEXT}), shapes.ExportQuery),
    Operation("actions", f"GET {TENANT}/actions", "reader", "List admins' actions, newest first", Page[Action], Paged),
    Operation("record", f"GET {TENANT}/records/{{record_id}}", "reader",
              "Get an accepted or refused message with its original body", shapes.Original),
]

BY_TAG: dict[str, list[Operation]] = {
    "Publishing": [
        Operation("publish", f"POST {TENANT}/messages", "producer", "Publish a message, and wait for its verdict",
                  ref("Accepted"), body=ref("Message"), status=202, more=_VERDICTS),
        Operation("publish_by_token", "POST /v1/jwt/messages", "producer", "Publish to the token's workspace",
                  ref("Accepted"), body=ref("Message"), status=202, more=_VERDICTS),
        Operation("bulk", f"POST {TENANT}/messages/bulk", "producer", "Publish many, and get a verdict for each",
                  ref("BulkVerdicts"), body=ref("Bulk")),
        Operation("validate", f"POST {TENANT}/validate", "producer", "Get the verdict that a publish would get now",
                  ref("Accepted"), body=ref("Message"), status=202, more=_VERDICTS),
        Operation("playground", f"POST {TENANT}/playground", "anyone",
                  "Try a message, and see how each stage went", shapes.Trial, playground.TrialQuery, ref("Message")),
        Operation("stages", "GET /v1/stages", "public", "List the stages in order", Page[shapes.StageEntry], Paged),
        Operation("samples", "GET /v1/samples", "public",
                  "List a valid message of each SOM type", Page[shapes.Sample], Paged),
    ],
    "Identity": [
        Operation("token", "POST /v1/oauth/token", "client", "Exchange a client id and secret for a token",
                  ref("Token"), body=Media({"application/x-www-form-urlencoded": ref("TokenRequest")})),
        Operation("verify_principal", "POST /v1/principal/verify", "outside", "Answer an outside identity's challenge",
                  registry.ConnectionView, body=_closed(challenge=_TEXT)),
        Operation("session", "GET /v1/session", "anyone", "Say whose token this is", registry.Session),
        Operation("start_sign_in", f"POST {SIGN_IN}/start", "public", "Begin a person's sign-in at the OIDC issuer",
                  sign_in.SignInAttempt, body=sign_in.SignInStart, more={404: ref("Refused")}),
        Operation("finish_sign_in", f"POST {SIGN_IN}/finish", "public", "Exchange the issuer's code for a token",
                  sign_in.SignedIn, body=sign_in.SignInFinish, more=_SIGN_IN_REFUSALS),
        Operation("renew_sign_in", f"POST {SIGN_IN}/renew", "public", "Get a person's next token",
                  sign_in.SignedIn, body=sign_in.SignInRenewal, more=_SIGN_IN_REFUSALS),
        Operation("end_sign_in", f"POST {SIGN_IN}/end", "public", "Sign a person out at the issuer",
                  sign_in.SignedOut, body=sign_in.SignInRenewal, more=_SIGN_IN_REFUSALS),
    ],
    "Stories": [
        Operation("stories", f"GET {TENANT}/stories", "reader",
                  "Search stories, most recently active first", Page[shapes.StorySummary], shapes.StorySearch),
        Operation("story", f"GET {_STORY_PATH}", "anyone", "Get a story's state", ref("StoryState")),
        Operation("handoff", f"POST {_STORY_PATH}/handoff", "admin", "Give a story another owner",
                  ref("StoryState"), body=_HANDOFF),
        Operation("reset_story", f"POST {_STORY_PATH}/reset", "admin",
                  "Forget a story's state, and get what it was", ref("StoryState")),
        Operation("erase_story", f"POST {_STORY_PATH}/erase", "admin",
                  "Stop serving a story's content, and keep its state", upkeep.Removed, body=upkeep.Erasure),
        Operation("import_stories", f"POST {TENANT}/imports", "admin",
                  "Seed stories from their last snapshots, without delivering them", imports.Imports,
                  body=_closed(snapshots=_SNAPSHOTS)),
        Operation("plan_import", f"POST {TENANT}/imports/plan", "admin",
                  "Read a file as `somgate import` does, and get the calls that would import it",
                  import_file.ImportPlan, body=Media({"application/octet-stream": _TEXT | {"format": "binary"}})),
        Operation("reset_workspace", f"POST {TENANT}/reset", "admin",
                  "Forget a workspace's stories and messages, and keep its connections", upkeep.Removed),
        Operation("delete_workspace", f"DELETE {TENANT}", "bus-admin",
                  "Delete a workspace and its connections", upkeep.Removed),
        Operation("snapshot", f"GET {_STORY_PATH}/snapshot", "snapshot-reader",
                  "Get a story's last accepted snapshot, byte for byte", ref("ReceivedMessage")),
        Operation("snapshots", f"GET {TENANT}/snapshots", "snapshot-reader",
                  "List every story's last accepted snapshot", queues.SnapshotPage, queues.SnapshotsQuery),
        Operation("links", f"GET {TENANT}/links", "link-reader",
                  "List links, whether each may air, and its open tellings", links.LinkPage, links.LinksFilter),
        Operation("alarms", f"GET {TENANT}/alarms", "reader",
                  "List alarms, newest first", alarms.AlarmPage, alarms.AlarmsFilter),
        Operation("dismiss_alarm", f"POST {TENANT}/alarms/{{alarm_id}}/dismiss", "admin",
                  "Close an alarm, with a reason", Alarm, body=alarms.DismissalReason),
        Operation("link_stream", f"GET {TENANT}/links/stream", "link-reader",
                  "Follow links and alarms as server-sent events", _EVENTS, links.StreamFilter),
        Operation("timeline", f"GET {TENANT}/timeline", "reader",
                  "List a story's messages, refusals, hand-offs and resets", Page[Item], shapes.TimelineQuery),
        Operation("on_air", f"GET {TENANT}/on-air", "reader",
                  "Say what aired after a story's kill, and who has acked it", shapes.OnAir, shapes.OnAirQuery),
        Operation("kills", f"GET {TENANT}/kills", "reader",
                  "List the latest kills, and who has acked each", shapes.KillList),
        Operation("headlines", f"GET {TENANT}/headlines", "reader",
                  "Get the latest headlines of some stories", shapes.Headlines, shapes.HeadlinesQuery),
        Operation("changes", f"GET {TENANT}/records/{{record_id}}/changes", "reader",
                  "Compare an accepted snapshot with the one before", shapes.Difference),
    ],
    "Queues": [
        Operation("pull", f"GET {QUEUE}/messages", "consumer",
                  "Take messages from the queue, or wait for some", queues.Pulled, queues.PullQuery),
        Operation("ack", f"POST {QUEUE}/ack", "consumer",
                  "Say that messages have been handled", queues.HandleResults, body=queues.AckBody),
        Operation("nack", f"POST {QUEUE}/nack", "consumer",
                  "Give messages back, to be offered again", queues.HandleResults, body=queues.NackBody),
        Operation("extend", f"POST {QUEUE}/extend", "consumer",
                  "Keep messages hidden for longer", queues.HandleResults, body=queues.ExtendBody),
        Operation("queue_status", f"GET {QUEUE}/status", "queue-reader",
                  "Count what a queue holds", queues.QueueStatus),
        Operation("dead_letters", f"GET {QUEUE}/dead-letters", "queue-reader",
                  "List the messages that were received too often", queues.DeadLetterPage, queues.PageQuery),
        Operation("redrive", f"POST {QUEUE}/dead-letters/redrive", "queue-admin",
                  "Offer dead letters again", queues.DeadLetterResults, body=queues.DeadLetterIds),
        Operation("discard", f"POST {QUEUE}/dead-letters/discard", "queue-admin",
                  "Drop dead letters", queues.DeadLetterResults, body=queues.DeadLetterIds),
        Operation("seek", f"POST {QUEUE}/seek", "queue-admin",
                  "Start a queue anew, without its dead letters", queues.QueueStatus, body=queues.SeekBody,
                  headers={idempotency.HEADER: "Such as a UUID. A repeat of the last seek is answered, and not done."}),
        Operation("skills", f"GET {QUEUE}/skills", "consumer",
                  "List the skills that its executor is to run", queues.Skills),
        Operation("consumers", f"GET {CONSUMERS}", "reader",
                  "List every consumer with its queue's status and recent history", queues.Consumers),
    ],
    "Audit": [
        Operation("trace", f"GET {TENANT}/messages/{{message_id}}", "reader",
                  "Say where a message is: its attempts, its story and its receipts", shapes.Trace, shapes.TraceQuery),
        *_AUDIT,
        *(replace(each, name=f"bus_{each.name}", route=each.route.replace(TENANT, BUS), who="bus-admin",
                  summary=f"{each.summary} (of no workspace)") for each in _AUDIT),
    ],
    "Evidence": [
        Operation("evidence", f"GET {TENANT}/evidence", "reader",
                  "Download a story's or a period's records, with their original bytes, under a signed manifest",
                  Media({"application/x-ndjson": _TEXT}), evidence.EvidenceQuery),
        Operation("evidence_keys", "GET /v1/evidence/keys", "public",
                  "List the public keys that sign evidence", evidence.EvidenceKeys),
    ],
    "Workspaces": [
        Operation("workspaces", "GET /v1/tenants", "reader",
                  "List the workspaces that the caller may enter", Page[registry.WorkspaceView], Paged),
        Operation("create_workspace", "POST /v1/tenants", "bus-admin", "Create a workspace",
                  registry.WorkspaceWithSecret, body=registry.NewWorkspace, status=201),
        Operation("workspace", f"GET {TENANT}", "reader", "Get a workspace's policy", registry.WorkspaceView),
        Operation("update_workspace", f"PATCH {TENANT}", "admin", "Change a workspace's policy",
                  registry.WorkspaceWithSecret, body=registry.Policy),
    ],
    "Connections": [
        Operation("connections", f"GET {TENANT}/connections", "reader",
                  "List connections, oldest first", Page[registry.ConnectionView], registry.ConnectionQuery),
        Operation("create_connection", f"POST {TENANT}/connections", "admin", "Create a connection",
                  registry.ConnectionWithSecret, body=registry.NewConnection, status=201, headers=_IDEMPOTENCY),
        Operation("connection", f"GET {CONNECTION}", "reader", "Get a connection", registry.ConnectionView),
        Operation("update_connection", f"PATCH {CONNECTION}", "admin", "Change a connection's grants and limits",
                  registry.ConnectionWithPushSecret, body=registry.Grants),
        Operation("delete_connection", f"DELETE {CONNECTION}", "admin",
                  "End a connection for good", registry.ConnectionView),
        Operation("rotate", f"POST {CONNECTION}/rotate", "admin",
                  "Replace a connection's secret, ending its tokens at once or after an overlap",
                  registry.ConnectionWithSecret, body=registry.SecretRotation, needs_body=False),
        Operation("suspend", f"POST {CONNECTION}/suspend", "admin", "Suspend a connection", registry.ConnectionView),
        Operation("resume", f"POST {CONNECTION}/resume", "admin", "End a suspension", registry.ConnectionView),
        Operation("challenge", f"POST {CONNECTION}/challenge", "admin",
                  "Make the code with which an outside identity proves itself", registry.ConnectionWithChallenge),
    ],
    "Webhooks": [
        Operation("push_attempts", f"GET {OF_CONSUMER}/attempts", "reader",
                  "List the last attempts to push a consumer's queue", webhooks.PushAttempts),
        Operation("test_push_url", f"POST {OF_CONSUMER}/test", "admin",
                  "Send a test to a consumer's push_url, and get the answer", webhooks.PushAttempt),
        Operation("rotate_push_secret", f"POST {OF_CONSUMER}/rotate", "admin", "Give a consumer a new push_secret",
                  registry.ConnectionWithPushSecret, body=webhooks.Rotation),
        Operation("alarm_attempts", f"GET {OF_ALARMS}/attempts", "reader",
                  "List the last attempts to push alarms", webhooks.PushAttempts),
        Operation("test_alarm_url", f"POST {OF_ALARMS}/test", "admin",
                  "Send a test to the alarm_url, and get the answer", webhooks.PushAttempt),
        Operation("rotate_alarm_secret", f"POST {OF_ALARMS}/rotate", "admin", "Give a workspace a new alarm_secret",
                  registry.WorkspaceWithSecret, body=webhooks.Rotation),
    ],
    "Schemas": [
        Operation("schemas", f"GET {SCHEMA_LIST}", "reader",
                  "List the workspace's own schemas, by message type", Page[SchemaSummary], Paged),
        Operation("schema", f"GET {SCHEMA}", "reader", "Get a schema as it was put", DOCUMENT),
        Operation("put_schema", f"PUT {SCHEMA}", "admin", "Have a type's payloads checked against a schema",
                  SchemaSummary, body=DOCUMENT, status=201, more={200: SchemaSummary}),
        Operation("delete_schema", f"DELETE {SCHEMA}", "admin", "Stop checking a type's payloads", SchemaSummary),
    ],
    "Rules": [
        Operation("rules", "GET /v1/rules", "public", "List the rules", Page[shapes.RuleEntry], Paged),
        Operation("rule", "GET /v1/rules/{rule_id}", "public", "Get a rule with its example", shapes.RuleEntry),
    ],
    "Operations": [
        Operation("health", "GET /healthz", "public", "Say that the process is alive", _OK),
        Operation("ready", "GET /readyz", "public", "Say whether a publish could get a verdict", _OK),
        Operation("metrics", "GET /metrics", "scraper", "Get Prometheus metrics", Media({"text/plain": _TEXT})),
        Operation("openapi", "GET /openapi.json", "public", "Get this document", {"type": "object"}),
        Operation("asyncapi", "GET /asyncapi.json", "public", "Get the description of the topics", {"type": "object"}),
    ],
    "Pages": [
        Operation("portal_page", "GET /", "public", "Open the portal", _HTML),
        Operation("catalogue_page", "GET /rules", "public", "Open the rule catalogue", _HTML),
        Operation("catalogue_folder", "GET /rules/", "public", "Go to the rule catalogue", Media(), status=308),
        Operation("rule_page", "GET /rules/{rule_id}", "public", "Open a rule's page", _HTML,
                  more={404: Media(_HTML | {"application/json": ref("Refused")})}),
        Operation("static_file", "GET /static/{file}", "public", "Get one of the portal's files",
                  Media(dict.fromkeys(TYPES.values(), _TEXT)), more={304: Media()}),
    ],
}
# fmt: on
