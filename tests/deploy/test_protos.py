"""No change to proto/ may break the latest release, and the checker must notice one that does."""

import subprocess
import sys

import pytest

from harness import ROOT

PROTO = """
syntax = "proto3";
package shop.v1;
service Shop {
  rpc Buy(Order) returns (stream Receipt);
  rpc Ask(Order) returns (Receipt);
}
enum Size {
  SIZE_UNSPECIFIED = 0;
  SIZE_LARGE = 1;
}
message Receipt { reserved 7; }
message Order {
  message Line { string item = 1; }
  int32 count = 1;
  repeated Line lines = 2;
  optional float tip = 3;
  oneof payment { string card = 4; string cash = 5; }
  map<string, int32> extras = 6;
}
"""


def check(protos, contract, *flags):
    command = [sys.executable, ROOT / "scripts/lib/proto_contract.py", protos, contract, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    (folder / "shop.proto").write_text(PROTO)
    assert check(folder, folder / "contract", "--release").returncode == 0
    return (folder / "contract").read_text()


@pytest.fixture
def change(released, tmp_path):
    (tmp_path / "contract").write_text(released)

    def run(replacements, *flags):
        text = PROTO
        for old, new in replacements.items():
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "shop.proto").write_text(text)
        return check(tmp_path, tmp_path / "contract", *flags)

    return run


def test_the_protos_keep_the_released_contract():
    result = check(ROOT / "proto", ROOT / "tests/deploy/released_protos.txt")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("count = 1", "count = 9", "field shop.v1.Order 1"),
        ("int32 count", "int64 count", "field shop.v1.Order 1"),
        ("int32 count", "int32 amount", "field shop.v1.Order 1"),
        ("count = 1", 'count = 1 [json_name = "n"]', "field shop.v1.Order 1"),
        ("int32 count = 1", "reserved 1", "field shop.v1.Order 1"),
        ("repeated Line", "Line", "field shop.v1.Order 2"),
        ("repeated Line", "repeated Receipt", "field shop.v1.Order 2"),
        ("optional float", "float", "field shop.v1.Order 3"),
        ("string cash = 5; }", "} string cash = 5;", "field shop.v1.Order 5"),
        ("string, int32", "string, bool", "field shop.v1.Order.ExtrasEntry 2"),
        ("string item", "bytes item", "field shop.v1.Order.Line 1"),
        ("reserved 7", "bool paid = 7", "reserved shop.v1.Receipt 7 to 7"),
        ("LARGE = 1", "LARGE = 2", "value shop.v1.Size.SIZE_LARGE"),
        ("SIZE_LARGE", "SIZE_BIG", "value shop.v1.Size.SIZE_LARGE"),
        ("rpc Ask", "rpc Inquire", "rpc shop.v1.Shop.Ask"),
        ("stream Receipt", "Receipt", "rpc shop.v1.Shop.Buy"),
        ("Buy(Order)", "Buy(stream Order)", "rpc shop.v1.Shop.Buy"),
        ("Ask(Order)", "Ask(Receipt)", "rpc shop.v1.Shop.Ask"),
        ("shop.v1", "shop.v2", "file shop.proto"),
    ],
)
def test_a_breaking_change_is_named(change, old, new, named):
    result = change({old: new})
    assert result.returncode == 1
    assert f"\n{named} " in result.stderr


def test_additions_pass_and_bind_once_released(change):
    additions = {
        "service Shop {": "// A comment.\nservice Shop { rpc Undo(Receipt) returns (Order);",
        "SIZE_LARGE = 1;": "SIZE_LARGE = 1; SIZE_SMALL = 2;",
        "string cash = 5;": "string cash = 5; string coupon = 8;",
        "message Receipt {": "message Note {} message Receipt { optional Note note = 1;",
    }
    assert change(additions).returncode == 0
    assert change({}).returncode == 0
    assert change(additions, "--release").returncode == 0
    assert "rpc shop.v1.Shop.Undo" in change({}).stderr


def test_a_break_cannot_be_released(change, released, tmp_path):
    assert change({"count = 1": "count = 9"}, "--release").returncode == 1
    assert (tmp_path / "contract").read_text() == released


def test_a_missing_or_empty_contract_is_no_pass(tmp_path):
    assert "there is no" in check(ROOT / "proto", tmp_path / "contract").stderr
    (tmp_path / "contract").touch()
    assert "no contract" in check(ROOT / "proto", tmp_path / "contract").stderr
