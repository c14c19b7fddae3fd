"""Compares .proto files with a released contract.

A contract has a line "thing: what must stay true of it" for each message, field, enum, value,
reservation and RPC. Anything may be added; no line may go or change.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import descriptor_pb2 as pb

HEADING = "# Written by scripts/check-protos --release.\n"
Facts = Iterator[tuple[str, str]]


def describe_field(field: pb.FieldDescriptorProto, message: pb.DescriptorProto) -> str:
    words = []
    if field.label == field.LABEL_REPEATED:
        words.append("repeated")
    elif field.proto3_optional:
        words.append("optional")
    elif field.HasField("oneof_index"):
        words += ["oneof", message.oneof_decl[field.oneof_index].name]
    scalar = pb.FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    words += [field.type_name.lstrip(".") or scalar, field.name, f"(JSON {field.json_name})"]
    return " ".join(words)


def reservations(name: str, thing: pb.DescriptorProto | pb.EnumDescriptorProto) -> Facts:
    """Without them, a retired number or name could return with another meaning."""
    for word in thing.reserved_name:
        yield f"reserved {name} {word}", "unused"
    for span in thing.reserved_range:
        # Only an enum's range includes its end.
        last = span.end - isinstance(thing, pb.DescriptorProto)
        yield f"reserved {name} {span.start} to {last}", "unused"


def enum_facts(enum: pb.EnumDescriptorProto, scope: str, file: str) -> Facts:
    name = f"{scope}.{enum.name}"
    yield f"enum {name}", f"in {file}"
    for value in enum.value:
        yield f"value {name}.{value.name}", str(value.number)
    yield from reservations(name, enum)


def message_facts(message: pb.DescriptorProto, scope: str, file: str) -> Facts:
    name = f"{scope}.{message.name}"
    yield f"{'map' if message.options.map_entry else 'message'} {name}", f"in {file}"
    for field in message.field:
        yield f"field {name} {field.number}", describe_field(field, message)
    yield from reservations(name, message)
    for enum in message.enum_type:
        yield from enum_facts(enum, name, file)
    for nested in message.nested_type:
        yield from message_facts(nested, name, file)


def file_facts(file: pb.FileDescriptorProto) -> Facts:
    yield f"file {file.name}", f"{file.syntax or 'proto2'}, package {file.package}"
    for message in file.message_type:
        yield from message_facts(message, file.package, file.name)
    for enum in file.enum_type:
        yield from enum_facts(enum, file.package, file.name)
    for service in file.service:
        name = f"{file.package}.{service.name}"
        yield f"service {name}", f"in {file.name}"
        for rpc in service.method:
            takes = "stream " * rpc.client_streaming + rpc.input_type.lstrip(".")
            gives = "stream " * rpc.server_streaming + rpc.output_type.lstrip(".")
            yield f"rpc {name}.{rpc.name}", f"{takes} returns {gives}"


def contract_of(folder: Path) -> dict[str, str]:
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.proto"))
    with tempfile.NamedTemporaryFile() as output:
        command = ["protoc", "-I.", f"--descriptor_set_out={output.name}", *names]
        if subprocess.run(command, cwd=folder, timeout=120).returncode != 0:
            sys.exit(f"protoc cannot read the files in {folder}")
        files = pb.FileDescriptorSet.FromString(output.read()).file
    return {thing: fact for file in files for thing, fact in file_facts(file)}


def read_contract(path: Path) -> dict[str, str]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    pairs = [line.partition(": ") for line in lines if line and not line.startswith("#")]
    if not pairs:
        sys.exit(f"{path} holds no contract")
    return {thing: fact for thing, _, fact in pairs}


def breaks(released: dict[str, str], current: dict[str, str]) -> Iterator[str]:
    for thing, fact in released.items():
        if thing not in current:
            yield f"{thing} ({fact}) is gone"
        elif current[thing] != fact:
            yield f"{thing} was '{fact}', and is '{current[thing]}'"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protos", type=Path)
    parser.add_argument("contract", type=Path)
    parser.add_argument("--release", action="store_true")
    options = parser.parse_args()

    current = contract_of(options.protos)
    if options.contract.exists():
        if found := list(breaks(read_contract(options.contract), current)):
            sys.exit("\n".join(["These changes break the latest release:", *found]))
    elif not options.release:
        sys.exit(f"there is no {options.contract}")
    if options.release:
        lines = (f"{thing}: {fact}\n" for thing, fact in current.items())
        options.contract.write_text(HEADING + "".join(lines))


if __name__ == "__main__":
    main()
