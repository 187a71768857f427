"""A workspace's own schemas: what may be put, what they decide, and that their work has a bound."""

import json
import random
import socket
from functools import reduce

import pytest
from jsonschema import Draft202012Validator

from streams.gateway.grants import Terms
from streams.gateway.stages import Rejected, decide
from streams.gateway.vendor.checking import violations_in
from streams.gateway.vendor.compiling import SchemaError, compile_schema
from streams.registry.vendor_schemas.entry import VendorSchema
from tests.messages import encode, event

TYPE = "acme.graphic"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TREE = {"required": ["name"], "properties": {"layers": {"items": {"$ref": "#"}}}}
BUNDLE = {"$id": "https://a.example/x/root", "$ref": "part", "$defs": {"near": {"$id": "/x/part", "type": "null"}}}
BUNDLE["$defs"]["far"] = {"$id": "/y/", "$defs": {"namesake": {"$id": "part", "type": "integer"}}}


def nested(wrap, innermost, times):
    return reduce(lambda inner, _: wrap(inner), range(times), innermost)


def chained(link, length):
    """Definitions that each refer to the next."""
    links = {str(number): link({"$ref": f"#/$defs/{number + 1}"}) for number in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {}}}


@pytest.fixture
def judge(gateway, ledger):
    def judge(schema, payload, message_type=TYPE, **terms):
        vendor = {message_type: VendorSchema("news", message_type, json.dumps(schema), 0)}
        examined = gateway.examine(encode(event(message_type, payload=payload)), Terms(**terms), vendor)
        return examined.refused if isinstance(examined, Rejected) else decide(examined, ledger, 0)

    return judge


@pytest.fixture
def broken(judge):
    """The rules that one value breaks."""

    def broken(schema, value):
        verdict = judge({"properties": {"it": schema}}, {"it": value})
        return [] if verdict.accepted else [each.rule for each in verdict.violations]

    return broken


@pytest.mark.parametrize(
    ("schema", "place", "words"),
    [
        (b'{"type": ', "", "not usable JSON"),
        (b'{"type": "object", "type": "array"}', "", "is repeated"),
        (b'{"not":' * 5000 + b"{}" + b"}" * 5000, "", "nesting is deeper"),
        (b"[]", "", "not a JSON object"),
        (b"", "", "Send the schema"),
        ({"format": "dateTime"}, "/format", 'Did you mean "date-time"?'),
        ({"title": "x" * 100_000}, "", "100,000 bytes"),
        ({"properties": {"a/b": {"type": "text"}}}, "/properties/a~1b/type", 'one of "object"'),
        ({"requird": ["a"]}, "/requird", 'Did you mean "required"?'),
        ({"dependencies": {}}, "/dependencies", "Use dependentRequired"),
        ({"required": "a"}, "/required", "not a list of strings"),
        ({"items": [{}]}, "/items", "use prefixItems"),
        ({"anyOf": []}, "/anyOf", "empty"),
        ({"allOf": [{"minLength": -1}]}, "/allOf/0/minLength", "whole number"),
        ({"exclusiveMinimum": True}, "/exclusiveMinimum", "not a number"),
        ({"multipleOf": 0}, "/multipleOf", "above 0"),
        ({"$schema": "http://json-schema.org/draft-04/schema#"}, "/$schema", "not JSON Schema 2020-12"),
        ({"$schema": DRAFT_7, "items": {"$ref": "#", "minItems": 1}}, "/items", "beside a $ref"),
        ({"$ref": "#/$defs/absent"}, "/$ref", "no subschema"),
        ({"$ref": "#/default", "default": {}}, "/$ref", "no subschema"),
        ({"$ref": "#"}, "", "leads back to itself"),
        ({"$defs": {"a": {"anyOf": [{"not": {"$ref": "#/$defs/a"}}]}}}, "/$defs/a/anyOf/0/not", "leads back"),
        (chained(lambda ref: {"allOf": [ref, ref]}, 12), "/$defs/5", "more than 500 subschemas"),
        (chained(lambda ref: ref, 1500), "", "nest more than 32"),
        (nested(lambda inner: {"items": inner}, {}, 40), "/items" * 33, "nest 32 deep"),
        ({"prefixItems": [{}] * 2000}, "/prefixItems/1999", "2,000 subschemas"),
        ({"$defs": {str(n): {"$ref": f"#/$defs/{n - 1}"} if n else {} for n in range(40)}}, "/$defs/33", "32 deep"),
        ({"then": {"required": ["a"]}}, "/then", 'nothing without "if"'),
        ({"items": {"else": False}}, "/items/else", 'nothing without "if"'),
        ({"minContains": 2}, "/minContains", 'nothing without "contains"'),
        ({"$defs": {"a": {"$anchor": "n"}, "b": {"$anchor": "n"}}}, "/$defs/b/$anchor", "Another subschema"),
        ({"$id": "https://a.example/s", "items": {"$id": "s"}}, "/items/$id", "Another subschema"),
        ({"$id": "https://a.example/s", "$ref": "//["}, "/$ref", "not a URI"),
        ({"$id": "a/" * 600}, "/$id", "1,000 characters"),
        ({"pattern": r"\Aa"}, "/pattern", "Write ^"),
        ({"pattern": r"\pL"}, "/pattern", "ECMA-262"),
        ({"pattern": "(?=a)"}, "/pattern", "look-around"),
        ({"pattern": r"(a)\1"}, "/pattern", "back-references"),
        ({"pattern": "((a{9}){9}){9}"}, "/pattern", "maxLength"),
        ({"pattern": "(||||||||a){100}"}, "/pattern", "over 500"),
        ({"pattern": "a{ 9000 }"}, "/pattern", "stray {"),
        ({"patternProperties": {"(": {}}}, "/patternProperties/(", "not a valid regular expression"),
        ({"prefixItems": [{"pattern": f"a{n}"} for n in range(200)]}, "/prefixItems/128/pattern", "2 MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_faulty_or_unbounded_schema_is_refused_with_its_place(schema, place, words):
    with pytest.raises(SchemaError) as raised:
        compile_schema(schema if isinstance(schema, bytes) else encode(schema))
    assert raised.value.place == place
    assert place in str(raised.value)
    assert words in str(raised.value)


def test_nothing_is_fetched_from_a_server_or_a_file(tmp_path, judge):
    (file := tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.json"
        for address in url, file.as_uri(), str(file):
            relative = {"$id": address.replace("other", "own"), "$ref": "other.json"}
            for schema in {"$ref": address}, {"$schema": address}, {"$dynamicRef": address}, relative:
                with pytest.raises(SchemaError):
                    compile_schema(encode(schema))
            own = {"$id": address, "$ref": f"{address}#/$defs/a", "$defs": {"a": {"required": ["a"]}}}
            assert judge(own, {"$ref": address, "$schema": address}).rule == "vendor.required"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_each_violation_has_its_rule_place_and_cause(judge):
    members = {"at": {"format": "date-time"}, "sizes": {"items": {"anyOf": [{"maximum": 9}, {"type": "null"}]}}}
    schema = {"required": ["layer"], "additionalProperties": False, "properties": members}
    refused = judge(schema, {"at": "today", "sizes": [1, 10], "colour": 1})
    assert [(each.rule, each.path) for each in refused.violations] == [
        ("vendor.required", "/payload"),
        ("vendor.format.date-time", "/payload/at"),
        ("vendor.anyOf", "/payload/sizes/1"),
        ("vendor.maximum", "/payload/sizes/1"),
        ("vendor.type", "/payload/sizes/1"),
        ("vendor.additionalProperties", "/payload"),
    ]
    assert (refused.status_code, refused.message) == (400, 'The member "layer" is missing. Add the member.')


def test_a_type_with_a_schema_is_known(judge):
    assert list(judge({}, {}, refuse_unknown_types=True).tolerated) == []


def test_a_stored_schema_does_not_replace_one_of_som(judge):
    assert judge({}, {}, "story.context").rule == "story-context.required"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"maximum": 0.1}, 0.1, 0.10000000000000002),
        ({"minimum": 2**64}, 2**64, 2**64 - 1),
        ({"type": "integer"}, 1e300, True),
        ({"enum": [1, {"a": [2], "b": 3}]}, {"b": 3.0, "a": [2]}, True),
        ({"uniqueItems": True}, [1, True, "1"], [1, 1.0]),
        ({"maxLength": 1}, "😀", "ab"),
        ({"pattern": r"^\d.$"}, "1é", "\u0661a"),
        ({"pattern": "^a.b$"}, "a-b", "a\rb"),
        ({"pattern": r"^[^[\]]{1,255}$"}, "a", "["),
        ({"pattern": r"^.{1,255}$"}, "é" * 255, "é" * 256),
        ({"pattern": r"^\p{L}+$"}, "é", "1"),
        ({"format": "email", "x-label": "Mail"}, "a@example.org", "a"),
        ({"format": "email"}, '"a>"@example.org', "Ann <a@example.org>"),
        ({"format": "date"}, "2026-01-19", "2026-01-1/"),
        ({"format": "time"}, "23:59:60.5Z", "10:00:00+01:0/"),
        ({"pattern": r"^a\b"}, "aé", "ab"),
        ({"pattern": r"^a\B"}, "ab", "aé"),
        ({"pattern": r"^\<b\>$"}, "<b>", "b"),
        (BUNDLE, None, 1),
        ({"format": "regex", "type": "string"}, "(", 1),
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", "type": "null"}}}, None, 1),
        ({"$id": "inner.json", "$ref": "#/$defs/a%20~1", "$defs": {"a /": {"type": "null"}}}, None, 1),
        ({"$schema": DRAFT_7, "$ref": "#n", "definitions": {"a": {"$id": "#n", "type": "null"}}}, None, 1),
    ],
)
def test_a_keyword_tells_good_from_bad(broken, schema, good, bad):
    assert broken(schema, good) == []
    assert len(broken(schema, bad)) == 1


def test_a_schema_may_recur_into_members(judge):
    tree = nested(lambda inner: {"name": "", "layers": [inner]}, {}, 50)
    assert [each.path for each in judge(TREE, tree).violations] == ["/payload" + "/layers/0" * 50]


def test_a_pattern_that_would_backtrack_gives_its_verdict(broken):
    assert broken({"pattern": "^(a+)+$"}, "a" * 200_000 + "!") == ["vendor.pattern"]


def test_a_long_list_of_large_numbers_is_found_unique(broken):
    numbers = [10**20 + number for number in range(10_000)]
    assert broken({"uniqueItems": True}, numbers) == []
    assert broken({"uniqueItems": True}, [*numbers, 10**20]) == ["vendor.uniqueItems"]


def test_the_largest_message_has_steps_enough_for_each_of_its_values(broken):
    assert broken({"items": {"type": "integer", "minimum": 0, "maximum": 9}}, [1] * 119_000) == []


def test_a_large_value_is_not_written_out_for_each_constant_that_it_is_not(broken):
    assert broken({"oneOf": [*({"const": n} for n in range(20)), {"type": "object"}]}, {"text": "x" * 5000}) == []


def test_a_huge_list_of_faults_is_capped(judge):
    refused = judge({"additionalProperties": {"items": False}}, {"a" * 9000: [1] * 100_000})
    assert (len(refused.violations), refused.truncated) == (100, True)
    assert {each.path for each in refused.violations} == {"/payload"}


ITSELF = {"$ref": "#/properties/it"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"allOf": [{"items": ITSELF}] * 2}, nested(lambda inner: [inner], [], 40)),
        ({"not": {"not": {"contains": ITSELF}}}, nested(lambda inner: [inner], [], 250)),
        ({"contains": {"contains": {"contains": ITSELF}}}, nested(lambda inner: [inner], [], 250)),
        ({"items": {"allOf": [{}] * 400}}, [1] * 500),
        ({"allOf": [{"uniqueItems": True}] * 400}, list(range(500))),
        ({"allOf": [{"pattern": "a[ab]{290}c|$"}] * 400}, "ab" * 500),
        ({"allOf": [{"multipleOf": 0.5}] * 400}, 10**4000),
    ],
    ids=["doubling", "depth", "frames", "items", "uniqueItems", "patterns", "numbers"],
)
def test_a_payload_that_would_take_too_much_work_is_refused(broken, schema, value):
    assert broken(schema, value) == ["vendor.too_complex"]


def any_value(chance, depth=2):
    match chance.randrange(4) if depth else 0:
        case 1:
            return [any_value(chance, depth - 1) for _ in range(chance.randrange(4))]
        case 2:
            return {name: any_value(chance, depth - 1) for name in chance.sample("abc", chance.randrange(4))}
    return chance.choice([None, True, 0, 1, 2.0, 2.5, "", "a", "ab"])


def any_schema(chance, depth=3, moved=False):
    if not depth or chance.random() < 0.1:
        return chance.random() < 0.7

    def part(moves=False):
        return any_schema(chance, depth - 1, moved or moves)

    sizes = [f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains", "imum")]
    sizes += ["exclusiveMinimum", "exclusiveMaximum"]
    parts = ["items", "contains", "propertyNames", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"]
    makers = dict.fromkeys(sizes, lambda: chance.randrange(3)) | dict.fromkeys(parts, lambda: part(True))
    makers |= dict.fromkeys(("not", "if", "then", "else"), part)
    makers |= dict.fromkeys(("allOf", "anyOf", "oneOf"), lambda: [part(), part()])
    makers |= dict.fromkeys(("properties", "patternProperties"), lambda: {chance.choice("abc"): part(True)})
    makers |= {
        "prefixItems": lambda: [part(True)],
        "dependentSchemas": lambda: {"a": part()},
        "dependentRequired": lambda: {"a": ["b"]},
        "required": lambda: chance.sample("abc", 1),
        "type": lambda: chance.sample(["object", "array", "string", "number", "integer", "boolean", "null"], 4),
        "enum": lambda: [any_value(chance, 1) for _ in range(6)],
        "const": lambda: any_value(chance, 0),
        "multipleOf": lambda: chance.choice([2, 0.5]),
        "uniqueItems": lambda: True,
        "pattern": lambda: "b$",
    }
    makers |= {"$ref": lambda: "#"} if moved else {}
    keywords = chance.sample(list(makers), chance.randint(1, 5))
    needs = {"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}
    return {keyword: makers[keyword]() for keyword in keywords + [needs[each] for each in keywords if each in needs]}


def test_verdicts_are_those_of_the_reference_library():
    chance, valid, rounds = random.Random(1), 0, 1500
    for _ in range(rounds):
        schema = {"allOf": [any_schema(chance)]}
        ours, theirs = compile_schema(encode(schema)), Draft202012Validator(schema)
        for value in (any_value(chance) for _ in range(6)):
            valid += (expected := theirs.is_valid(value))
            message = encode({"payload": value}).ljust(5000)  # for steps enough
            assert (not violations_in(message, ours)) == expected, (schema, value)
    assert rounds < valid < 5 * rounds
