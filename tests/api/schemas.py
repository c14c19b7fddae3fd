"""Schemas that between them use all that constrained output enforces."""

from typing import Any

Json = dict[str, Any]


def record(**properties: object) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def of_type(name: object, **keywords: object) -> Json:
    return {"type": name, **keywords}


TEXT, INTEGER, BOOLEAN = of_type("string"), of_type("integer"), of_type("boolean")
OK = record(ok=BOOLEAN)
CAT = record(kind={"const": "cat"}, lives=of_type("integer", minimum=1, maximum=9))
DOG = record(kind={"enum": ["dog", "pup"]}, good=BOOLEAN)

# Each is an object, so it can be a tool's arguments too.
SCHEMAS: dict[str, Json] = {
    "types": record(a=TEXT, b=INTEGER, c=of_type("number"), d=of_type("null"), e={}),
    "optional": of_type("object", properties={"a": TEXT, "é f": INTEGER, "c": OK}, required=["c"]),
    "values": record(
        a={"enum": ['a"b', "猫/\\", 1.5, None, [1]]},
        b={"const": {"x": 1}},
        c=of_type("string", enum=["kept", 7]),
    ),
    "lengths": record(
        a=of_type("string", minLength=2, maxLength=4), b=of_type("string", maxLength=0)
    ),
    "patterns": record(
        a=of_type("string", pattern=r"^.{3}$"),
        b=of_type("string", pattern=r'^[^a-y]{2}\s\S["\\]\d+(?:x|\u00e9){1,2}?$|^[ -~]{4}$'),
    ),
    "formats": record(
        **{name: of_type("string", format=name) for name in ("uuid", "ipv4", "date", "unknown")}
    ),
    "bounds": record(
        a=of_type("integer", exclusiveMinimum=-3.5, maximum=12.5),
        b=of_type("number", exclusiveMinimum=0, exclusiveMaximum=1),
        c=of_type("integer", multipleOf=7, minimum=-50, maximum=50),
        d=of_type("number", minimum=-1.7e308, maximum=-2.25),
    ),
    "arrays": record(
        a=of_type("array", items=OK, minItems=1, maxItems=2),
        b=of_type("array", prefixItems=[BOOLEAN, TEXT], items=False),
        c=of_type("array", items=of_type("array", items=TEXT, maxItems=2), maxItems=2),
        d=of_type("array", uniqueItems=False, maxItems=1),
    ),
    "maps": record(a=of_type("object", additionalProperties=BOOLEAN), b={"required": ["x"]}),
    "unions": record(
        a={"anyOf": [OK, of_type("null"), of_type("array", items=BOOLEAN)]},
        b=of_type(["integer", "boolean"], minimum=5, maximum=6),
        c={"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}]},
        d=of_type("object", properties={"x": BOOLEAN}, anyOf=[{"required": ["x"]}]),
    )
    | {"$defs": {"Cat": CAT, "Dog": DOG}},
    "intersections": {
        "allOf": [{"$ref": "#/definitions/a~1b"}, record(n=of_type("integer", maximum=3))],
        "definitions": {"a/b": record(n=of_type("number", minimum=1), ok=BOOLEAN)},
    },
    "recursion": record(next={"anyOf": [{"$ref": "#"}, of_type("null")]}),
    "libraries": record(
        pet={
            "oneOf": [{"$ref": "#/$defs/Big%20cat"}, {"$ref": "#/$defs/Dog"}],
            "discriminator": {"propertyName": "kind"},
        },
        sizes=of_type("object", propertyNames={"enum": ["s", "m"]}, additionalProperties=BOOLEAN),
        maybe={"anyOf": [{"not": {}}, of_type("integer", minimum=0, maximum=9)]},
        third=of_type("number", minimum=1 / 3, maximum=1 / 3),
        open=of_type("object", properties={"año": BOOLEAN, "no": False}, additionalProperties=True),
        again={"anyOf": [{"$ref": "#/$defs/Chain", "type": "object"}, BOOLEAN]},
    )
    | {
        "$defs": {
            "Big cat": CAT | {"required": []},
            "Dog": DOG | {"required": []},
            "Chain": of_type(
                "object", properties={"on": {"$ref": "#/$defs/Chain", "type": "object"}}
            ),
        }
    },
    "anchors": record(
        a=of_type("string", pattern="^http:"),
        b=of_type("string", pattern=r"(^a$)|(^b\d$)", minLength=1, maxLength=2),
    ),
    # XGrammar alone takes the second for the first.
    "titles": record(
        a=of_type("object", properties={"title": TEXT}, required=["title"]),
        b=of_type("object", properties={"title": BOOLEAN}, required=["title"]),
    ),
}

# What the error says, for each schema that cannot be enforced.
REFUSED: list[tuple[Json, str]] = [
    (record(a=of_type("array", uniqueItems=True)), "at #/properties/a, uniqueItems is not"),
    ({"not": TEXT}, "at #, not is not supported"),
    (of_type("object", patternProperties={"a": TEXT}), "patternProperties"),
    ({"oneOf": [INTEGER, of_type("number")]}, "several parts of oneOf"),
    ({"allOf": [{"minimum": 1}, {"minimum": 2}]}, "two different values of minimum"),
    ({"allOf": [OK | {"additionalProperties": False}, CAT]}, "additionalProperties"),
    (of_type("number", multipleOf=0.5), "multipleOf"),
    (of_type("integer", multipleOf=3, minimum=0), "multipleOf"),
    (of_type("string", pattern="a+", maxLength=3), "a length that narrows a pattern"),
    (of_type("number", minimum=1e-9, maximum=1e-7), "a range narrower than"),
    (of_type("object", propertyNames={"maxLength": 1}), "propertyNames"),
    ({"enum": [2**63]}, "beyond 63 bits"),
    (record(**{"k" * 25_000: TEXT}), "over 4096 bytes"),
    (of_type("string", pattern="((.{0,150}){0,150})"), "counts within counts"),
    (of_type("string", pattern="a?" * 15_000), "over 1000 bytes"),
    ({"anyOf": [of_type("integer", multipleOf=1000 + i) for i in range(20)]}, "too large"),
    (of_type("string", pattern="(?=a)b"), "look-around"),
    (of_type("string", pattern=r"(a)\1"), r"the escape \1"),
    (of_type("string", pattern="a^b"), "anchor"),
    (of_type("string", pattern="[a"), "ends too soon"),
    (of_type("string", pattern="(" * 500), "nest too deeply"),
    (of_type("string", minLength=10**9), "minLength is over"),
    (of_type("string", enum=[1]), "right type"),
    (of_type("thing"), "the type is unknown"),
    ({"$ref": "other.json"}, "not fetched"),
    ({"$ref": "#/$defs/missing"}, "leads to nothing"),
    (record(a=5), "at #/properties/a, a schema must be"),
    ({"description": "a" * 2**17}, "the limit is 131072"),
]
