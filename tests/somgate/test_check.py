import codecs
import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from schemas import SOM_PACK
from somgate.check import check
from somgate.message_files import read_messages
from tests.messages import encode, event, padded, rules, snapshot

app = typer.Typer()
app.command()(check)
COMMAND = [sys.executable, "-c", "import typer, somgate.check; typer.run(somgate.check.check)"]


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def verdicts(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def lines(*messages):
    return b"".join(encode(message) + b"\n" for message in messages)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="in.json"):
        (tmp_path / name).write_bytes(content)
        return name

    return write


def test_files_and_standard_input_share_one_history(write):
    first = snapshot("s", 2)
    result = run("--json", write(encode(first)), "-", input=lines(first, snapshot("s", 1), snapshot("s", 4)))
    assert result.exit_code == 1
    assert [(each["status"], rules(each)) for each in verdicts(result)] == [
        (202, []),
        (200, []),
        (409, ["sequence_number.not_increasing"]),
        (202, ["sequence_number.gap"]),
    ]
    assert result.stderr == ""


def test_readable_output_names_file_line_rule_and_path(write):
    first = snapshot("s", 2)
    output = run(write(lines(first) + b"\n" + lines(snapshot("s", 1), first))).stdout.splitlines()
    assert output[:2] == [f"in.json:1: 202 accepted story.context {first['message_id']}", "in.json:3: 409 refused"]
    assert output[2].startswith("  sequence_number.not_increasing at /payload/sequence_number: sequence_number is 1")
    assert output[3:] == [f"in.json:4: 200 duplicate {first['message_id']}", "1 accepted, 1 duplicate, 1 refused"]


@pytest.mark.parametrize("mode", [[], ["--json"], ["--reference"]])
def test_a_producers_text_stays_text(write, mode):
    output = run(*mode, write(encode(snapshot(story_type="[red]\x1b[2J\x9b\u202e\n")), "a\x1b[1m.json")).stdout
    assert "[red]" in output
    assert output.replace("\n", "").isprintable()


def test_text_that_the_terminal_cannot_encode_is_spelt_out():
    result = CliRunner(charset="latin-1").invoke(app, ["-"], input='["é🌉"]'.encode(), catch_exceptions=False)
    assert '["é\\U0001f309"]' in result.stdout


PRETTY = json.dumps(snapshot(tags=[{"scheme": "newsroom", "value": "é"}]), indent=2).encode()
ONE, TWO = encode(snapshot()), encode(snapshot(headline="a\u2028b"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(codecs.BOM_UTF8 + PRETTY.replace(b"\n", b"\r\n"), [(1, PRETTY)], id="pretty-bom-crlf"),
        pytest.param(b"\n" + PRETTY + b"\n\n", [(1, PRETTY)], id="pretty-after-a-blank-line"),
        pytest.param(PRETTY[:-12], [(1, PRETTY[:-12])], id="pretty-cut-short"),
        pytest.param(b'{"payload":\n{"a": 1}\n}', [(1, b'{"payload":\n{"a": 1}\n}')], id="object-on-its-own-line"),
        pytest.param(codecs.BOM_UTF8 + ONE + b"\r\n\r\n" + TWO, [(1, ONE), (3, TWO)], id="lines-bom-crlf"),
        pytest.param(b"\n" + ONE + b"\n" + TWO, [(2, ONE), (3, TWO)], id="lines-after-a-blank-line"),
        pytest.param(ONE[:50] + b"\n" + TWO, [(1, ONE[:50]), (2, TWO)], id="first-line-broken"),
        pytest.param(b"{\n" + TWO, [(1, b"{"), (2, TWO)], id="first-line-a-brace"),
        pytest.param(ONE + b"\n\xff{\n" + TWO, [(1, ONE), (2, b"\xff{"), (3, TWO)], id="middle-line-broken"),
        pytest.param(b'{"a": NaN}\n{"b": NaN}', [(1, b'{"a": NaN}'), (2, b'{"b": NaN}')], id="all-lines-broken"),
        pytest.param(b"", [(1, b"")], id="empty"),
    ],
)
def test_splitting_a_file_into_messages(write, content, expected):
    assert [
        (label, raw.removeprefix(codecs.BOM_UTF8).replace(b"\r", b"").strip())
        for label, raw in read_messages(write(content))
    ] == [(f"in.json:{line}", raw) for line, raw in expected]


@pytest.mark.parametrize("size", [1001, 1002, 1003, 50_000])
def test_an_endless_line_is_cut_but_stays_too_long(write, size):
    [(_, long), after] = read_messages(write(b"x" * size + b"\n" + ONE), longest=1000)
    assert 1000 < len(long) < 1010
    assert after == ("in.json:2", ONE)


def test_a_broken_pretty_file_is_one_refusal_and_a_broken_line_stops_nothing(write):
    result = run("--json", write(PRETTY.replace(b'"slug":', b"slug:")), write(b"{oops\n" + ONE, "more.jsonl"))
    assert [rules(each) for each in verdicts(result)] == [["message.not_json"], ["message.not_json"], []]


def test_the_size_limit_is_a_setting_and_does_not_count_line_ends(write):
    file = write(padded(snapshot(), 1000) + b"\r\n" + padded(snapshot(), 1001))
    assert run(file).exit_code == 0
    by_flag = run("--json", "--max-message-bytes", 1000, file)
    by_variable = run("--json", file, env={"SOMGATE_MAX_MESSAGE_BYTES": "1000"})
    assert [each["status"] for each in verdicts(by_flag) + verdicts(by_variable)] == [202, 413, 202, 413]


def test_workspace_policies_are_flags(write):
    file = write(lines(snapshot("s", 1), snapshot("s", 2, system_id="demo-mam"), event("weather.alert")))
    assert run(file).exit_code == 0
    result = run("--json", "--refuse-non-owner", "--refuse-unknown-types", file)
    assert [each["status"] for each in verdicts(result)] == [202, 409, 400]


def test_the_reference_library_words_the_violation(write):
    [verdict] = verdicts(run("--json", "--reference", write(encode(snapshot(seq=-1)))))
    assert rules(verdict) == ["story-context.minimum"]
    assert "less than the minimum" in verdict["message"]


def test_another_schema_folder_by_variable(write, tmp_path):
    folder = shutil.copytree(SOM_PACK, tmp_path / "pack")
    (folder / "system-audit.schema.json").write_text('{"maxProperties": 1}')
    result = run("--json", write(encode(event("system.audit"))), env={"SOMGATE_SCHEMA_DIR": str(folder)})
    assert rules(verdicts(result)[0]) == ["system-audit.maxProperties"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "Missing argument"),
        (["in.json", "absent.json"], "there is no file absent.json"),
        (["."], "is a folder"),
        (["--schema-dir", "absent", "in.json"], "has no envelope.schema.json"),
        (["--max-message-bytes", "0", "in.json"], "Invalid value"),
    ],
)
def test_a_wrong_call_exits_with_2_before_any_verdict(write, arguments, problem):
    write(ONE)
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert problem in result.stderr


def test_a_verdict_comes_before_the_input_ends():
    with subprocess.Popen([*COMMAND, "--json", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(ONE + b"\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["status"] == 202
    assert process.returncode == 0


def test_progress_shows_on_a_terminal_and_stays_out_of_the_results(write):
    file = write(lines(*(snapshot() for _ in range(200))))
    screen, terminal = pty.openpty()
    result = subprocess.run([*COMMAND, "--json", file], stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):
        while chunk := stream.read(4096):
            shown += chunk
    assert b"Checked 100 messages (50%)" in shown
    assert shown.endswith(b" \r")
    assert [each["status"] for each in verdicts(result)] == [202] * 200
