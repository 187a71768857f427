"""The steps that would make a bus as a file says. The registry's editor has tried each on a draft."""

from dataclasses import dataclass, field
from typing import Any, Literal

from schemas import FAMILY_OF_TYPE
from somgate.commands.config.document import Document, Wanted
from somgate.commands.config.draft import Draft, TrialEditor
from somgate.commands.config.members import Configured, defaults_of, differing, find, members_of
from somgate.commands.config.yaml_text import Fault
from somgate.commands.target import refusal_in_words
from streams.gateway.grants import covers
from streams.gateway.verdict import RefusalError, quote
from streams.registry.editor import FIXED_FIELDS, RegistryEditor
from streams.registry.model import Connection, Workspace
from streams.registry.view import Registry

Verb = Literal["create", "update", "delete"]


@dataclass(frozen=True)
class Step:
    verb: Verb
    entry: Configured  # as the bus has it, or a blank one that is to be created
    values: dict[str, Any] = field(default_factory=dict)  # the members that change
    client_secret: str | None = field(default=None, repr=False)

    @property
    def kind(self) -> str:
        return "workspace" if isinstance(self.entry, Workspace) else "connection"

    @property
    def target(self) -> str:
        return self.entry.name if isinstance(self.entry, Workspace) else self.entry.client_id

    def make(self, editor: RegistryEditor) -> tuple[Configured, str | None]:
        """The new entry, and a new connection's secret. A workspace's deletion is not the editor's."""
        if isinstance(self.entry, Workspace):
            assert self.verb != "delete"
            if self.verb == "create":
                return editor.create_workspace(self.target, **self.values), None
            return editor.update_workspace(self.target, **self.values), None
        if self.verb == "create":
            credentials = {"client_id": self.target, "client_secret": self.client_secret}
            return editor.create_connection(self.entry.workspace, **credentials, **self.values)
        if self.verb == "update":
            return editor.update_connection(self.target, **self.values), None
        return editor.delete(self.target), None


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    unpruned: list[Step] = field(default_factory=list)  # what --prune would add
    faults: list[Fault] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)
    outcome: Draft = field(default_factory=Draft, compare=False)  # policies and grants, as the steps leave them


def plan(document: Document, registry: Registry, *, prune: bool) -> Plan:
    """Deletions come last, so that a run which fails has destroyed as little as it can."""
    draft = Draft.of(registry)
    planner = _Planner(draft, Plan(faults=[*document.faults], notes=[*document.notes], outcome=draft), prune)
    listed = {each.blank.key for each in document.entries}
    connections = sorted(registry.live_connections(), key=lambda each: (each.workspace, each.client_id))
    unlisted = [each for each in connections if each.key not in listed]
    principals = [each.members["principal"] for each in document.entries if each.members.get("principal")]
    replaced = [each for each in unlisted if members_of(each)["principal"] in principals]

    for connection in replaced:  # an outside identity can have only one
        planner.delete(connection)
    for wanted in document.entries:
        planner.create_or_update(wanted)
    for step in planner.losses:
        planner.add_deletion(step)
    for connection in (each for each in unlisted if each not in replaced):
        planner.delete(connection)
    for _, workspace in sorted(registry.workspaces.items()):
        if workspace.key not in listed:
            planner.delete(workspace)
    return planner.plan


@dataclass
class _Planner:
    draft: Draft
    plan: Plan
    prune: bool
    losses: list[Step] = field(default_factory=list)

    def add_deletion(self, step: Step) -> None:
        (self.plan.steps if self.prune else self.plan.unpruned).append(step)

    def delete(self, entry: Configured) -> None:
        self.add_deletion(step := Step("delete", entry))
        if self.prune and isinstance(entry, Connection):
            self.draft.put(self._try(step)[0])

    def create_or_update(self, wanted: Wanted) -> None:
        blank, present = wanted.blank, find(self.draft, wanted.blank)
        unread = wanted.nodes.keys() - wanted.members.keys()
        if unread & FIXED_FIELDS or (isinstance(blank, Connection) and blank.workspace not in self.draft.workspaces):
            return  # that fault is named, and others would only follow from it
        members = {name: value for name, value in (defaults_of(blank) | wanted.members).items() if name not in unread}
        old = present or blank
        changes = differing(members, members_of(old))
        if isinstance(present, Connection) and not self._can_change(present, wanted, changes):
            return
        if present and not changes:
            return
        verb: Verb = "update" if present else "create"
        if (tried := self._checked(Step(verb, old, changes), wanted)) is None:
            return
        new, secret = tried
        changes = differing(members_of(new), members_of(old))  # as the editor writes them
        losses = {name: changes.pop(name) for name in list(changes) if is_loss(old, name, changes[name])}
        if not present or changes:
            self.plan.steps.append(step := Step(verb, old, changes, secret))
            old = self._try(step)[0] if losses else new
        if losses:
            self.losses.append(Step("update", old, losses))
        self.draft.put(old)
        self._note_unknown_types(wanted, changes)

    def _can_change(self, present: Connection, wanted: Wanted, changes: dict[str, Any]) -> bool:
        assert isinstance(wanted.blank, Connection)
        if present.suspended:
            self.plan.notes.append(Fault(wanted.line, f"{present.client_id} is suspended, and stays so."))
        fixed = [name for name in changes if name in FIXED_FIELDS]
        fixed += ["workspace"] if present.workspace != wanted.blank.workspace else []
        for name in fixed:
            what = f"The {name} of {present.client_id} is {quote(present.public()[name])}, and cannot be changed."
            self._fault(wanted, name, f"{what} Write that, or replace the connection under a new client id.")
        return not fixed

    def _checked(self, step: Step, wanted: Wanted) -> tuple[Configured, str | None] | None:
        """Without the members that the editor refuses. It names only its first objection, so they are added singly."""
        if self._objection(step, step.values) is None:
            return self._try(step)
        if objection := self._objection(step, {}):
            self.plan.faults.append(Fault(wanted.line, objection))
            return None
        taken: dict[str, Any] = {}
        for name, value in step.values.items():
            if objection := self._objection(step, taken | {name: value}):
                if not self._faults_of_items(step, taken, wanted, name):
                    self._fault(wanted, name, objection)
            else:
                taken[name] = value
        return self._try(Step(step.verb, step.entry, taken))

    def _faults_of_items(self, step: Step, taken: dict[str, Any], wanted: Wanted, name: str) -> bool:
        """Whether there are any."""
        nodes, known = wanted.nodes[name].value if name in wanted.nodes else None, len(self.plan.faults)
        for place, node in enumerate(nodes if isinstance(nodes, list) else ()):
            if objection := self._objection(step, taken | {name: [step.values[name][place]]}):
                self.plan.faults.append(Fault(node.line, objection.replace(f"{name}[0]", f"{name}[{place}]")))
        return len(self.plan.faults) > known

    def _objection(self, step: Step, values: dict[str, Any]) -> str | None:
        try:
            self._try(Step(step.verb, step.entry, values))
        except RefusalError as error:
            return refusal_in_words(error)
        return None

    def _try(self, step: Step) -> tuple[Configured, str | None]:
        return step.make(TrialEditor(self.draft, "plan"))

    def _fault(self, wanted: Wanted, name: str, message: str) -> None:
        self.plan.faults.append(Fault(wanted.nodes.get(name, wanted).line, message))

    def _note_unknown_types(self, wanted: Wanted, changes: dict[str, Any]) -> None:
        """A newsroom may have types of its own, but a typing error would leave a queue empty in silence."""
        if not isinstance(wanted.blank, Connection):
            return
        types = [*FAMILY_OF_TYPE, *self.draft.schemas_of(wanted.blank.workspace)]
        for pattern in changes.get("message_types", ()):
            if not any(covers((pattern,), known) for known in types):
                what = f"{quote(pattern)} matches no message type of SOM 1.0, and none of the workspace's schemas."
                self.plan.notes.append(Fault(wanted.nodes["message_types"].line, what))


def is_loss(entry: Configured, name: str, value: Any) -> bool:
    """Whether a changed member destroys what changing it back would not restore."""
    return name in (entry.URL_MEMBER, "keep_snapshots") and not value
