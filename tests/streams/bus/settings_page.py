"""Writes docs/settings.md from the settings classes: `python -m tests.streams.bus.settings_page`."""

from pathlib import Path

from ingress.settings import IngressSettings
from streams.bus.settings import BusSettings, DeliverySettings, KafkaSettings, WorkerSettings
from streams.registry.identity.people import SignInSettings

PAGE = Path(__file__).parents[3] / "docs" / "settings.md"
_INTRODUCTION = """# Settings

Settings are environment variables, and an empty one counts as unset. `somgate up` passes them on to its children. A
wrong value ends the process at start with status 2, and a wrong file that a setting names ends it with 78.
`somgate publish` also reads `SOMGATE_URL`, `SOMGATE_CLIENT_ID` and
`SOMGATE_CLIENT_SECRET`, and `somgate up` reads [`SOMGATE_MAVEN_MIRROR`](commands.md#the-kafka-download).

Give every process of a bus the same topic prefix, message size, environment, schema pack, house rules and signing keys.

<!-- Made from the settings classes by `python -m tests.streams.bus.settings_page`. -->
"""
_SECTIONS = {
    "Kafka: all roles, and the commands": (KafkaSettings, None),
    "All roles": (BusSettings, KafkaSettings),
    "The ingress": (IngressSettings, SignInSettings),
    "The ingress: signing people in": (SignInSettings, BusSettings),
    "The worker": (WorkerSettings, BusSettings),
    "The delivery role": (DeliverySettings, BusSettings),
}


def _default(field):
    if field.is_required():
        return "required"
    if field.default is None or field.default == []:
        return ""
    return f"`{str(field.default).lower() if isinstance(field.default, bool) else field.default}`"


def _range(field):
    bounds = {
        kind: getattr(each, kind) for each in field.metadata for kind in ("ge", "gt", "le") if hasattr(each, kind)
    }
    if bounds.keys() == {"ge", "le"}:
        return f"{bounds['ge']} to {bounds['le']}"
    words = {"ge": "at least", "gt": "above", "le": "at most"}
    return ", ".join(f"{words[kind]} {bound}" for kind, bound in bounds.items())


def page():
    lines = [_INTRODUCTION]
    for title, (settings, base) in _SECTIONS.items():
        lines += [f"## {title}", "", "| Variable | Default | Range | Meaning |", "|---|---|---|---|"]
        for name, field in settings.model_fields.items():
            if base is None or name not in base.model_fields:
                assert field.description, f"{name} needs a description"
                lines.append(
                    f"| `SOMGATE_{name.upper()}` | {_default(field)} | {_range(field)} | {field.description} |"
                )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
