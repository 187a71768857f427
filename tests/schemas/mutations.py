"""Valid values built from a schema, and their mutations. Follows `$ref` itself, to share nothing with the loader."""

from copy import deepcopy

REMOVE = object()
UUID = "0198c5a2-41d7-7c3e-9b10-5e2f7a6d8c41"
FORMATS = {"uuid": UUID, "date-time": "2026-03-14T09:30:00Z", "uri": "https://news.example/a"}
# For every pattern of the pack, one of these fits, and others nearly do.
PATTERN_TEXTS = ["1.0.0", "weather.alert", "som.a", "x-own_1", "tams://store/clip", "[0:0_9:5)", "com.example.own"]
OTHER_TYPES = [None, True, 0, -1, 1, 2, 0.5, 1.0, 1.01, -0.01, 2**64 + 1, "", "text", [], ["text"], [1], {}, {"a": 1}]
NEAR_MISSES = [
    *FORMATS.values(),
    *PATTERN_TEXTS,
    *("1.0", "1.0.0-rc", "Weather", "somx", "x-", "x-A", "tams://store/", "tams:///clip", "(_]", "[0_9)"),
    *("newsroom", "iptc-mediatopic", "com.example", "com.example.a.b", "relative/path", "https://a b"),
    *(UUID.upper(), UUID.replace("-", ""), "2026-03-14T09:30:00", "2026-02-30T09:30:00Z", "2026-03-14t09:30:00.5z"),
]


def resolve(schema, root):
    while isinstance(schema, dict) and "$ref" in schema:
        schema = root["$defs"][schema["$ref"].removeprefix("#/$defs/")]
    return schema


def forms(schema, root):
    """The alternatives of a schema that is only an `anyOf`, or else the schema."""
    schema = resolve(schema, root)
    return (
        [resolve(each, root) for each in schema["anyOf"]]
        if schema.keys() & {"anyOf", "type"} == {"anyOf"}
        else [schema]
    )


def declared(schema, root, place=()):
    """Every place that may hold a value, with each schema that it may have. Lists are entered at index 0."""
    for form in forms(schema, root):
        yield place, form
        for name, inner in form.get("properties", {}).items():
            if inner is not False:
                yield from declared(inner, root, (*place, name))
        if "items" in form:
            yield from declared(form["items"], root, (*place, 0))


def populate(schema, root, variant, fits):
    """A value with every member. `variant` picks among alternatives and enum members."""
    choices = forms(schema, root)
    form = choices[variant % len(choices)]
    if "const" in form or "enum" in form:
        options = form.get("enum") or [form["const"]]
        return options[variant % len(options)]
    match form["type"]:
        case "object":
            members = {name: inner for name, inner in form.get("properties", {}).items() if inner is not False}
            value = {name: populate(inner, root, variant, fits) for name, inner in members.items()}
            return _meet_conditions(value | ({"com.example.own": 1} if "patternProperties" in form else {}))
        case "array":
            return [populate(form["items"], root, variant, fits)] if "items" in form else []
        case "string" if "pattern" in form:
            return next(text for text in PATTERN_TEXTS if fits(form, text))
        case "string":
            return FORMATS.get(form.get("format"), "text")
    return {"integer": 1, "number": 0.5, "boolean": True}[form["type"]]


def _meet_conditions(value):
    ruled_out = {
        "lifecycle": value.get("story_type") != "ACTIVE",
        "model": value.get("author") == "HUMAN",
        "model_version": value.get("author") == "HUMAN",
        "exposure_end": value.get("message_type") == "telling.started",
        "withdrawn": value.get("message_type") != "link.withdrawn",
    }
    if "assertion_type" in value:
        value["claim"] = dict.fromkeys(["metric", "value", "story_id", "detection_class", "verdict"], "text")
    return {name: inner for name, inner in value.items() if not ruled_out.get(name)}


def places(value, place=()):
    yield place, value
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(inner, (*place, step))


def replacements(form, value, random):
    """What to put where `value` stands, under one of its schemas."""
    yield from OTHER_TYPES
    if isinstance(value, str):
        yield from NEAR_MISSES if form.keys() & {"pattern", "format"} else random.sample(NEAR_MISSES, 2)
        yield from (value.swapcase(), f" {value}", *form.get("enum", ()))
        yield from ("é" * (form.get("maxLength", 1000) + more) for more in (0, 1))
        for _ in range(10 if form.keys() & {"pattern", "format"} else 0):
            at = random.randrange(len(value))
            yield value[:at] + random.choice(["", *"aZ9-_.:/ "]) + value[at + 1 :]
    elif isinstance(value, list):
        yield value * 2
    elif isinstance(value, dict):
        forbidden = [name for name, inner in form.get("properties", {}).items() if inner is False]
        yield from (value | {name: 1} for name in ["a/b~c", "com.example.more", "com.Example.x", *forbidden])


def changed(value, place, new):
    if not place:
        return new
    value = holder = deepcopy(value)
    for step in place[:-1]:
        holder = holder[step]
    if new is REMOVE:
        del holder[place[-1]]
    else:
        holder[place[-1]] = new
    return value
