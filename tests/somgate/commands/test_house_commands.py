"""House rules in `check` and `explain`, and the ways to name their module."""

import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from somgate.cli import app
from tests.messages import encode, rules, snapshot

EXAMPLE = Path(__file__).parents[3] / "examples" / "house_rules.py"
REFUSING = 'def never(message, story):\n    """Nothing | passes.\n\n    Give up."""\n    return "No."\n'


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Writes files below a new working folder. What is imported from there is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)

    yield write
    for name in [name for name in sys.modules if name.startswith("desk")]:
        del sys.modules[name]


def run(*arguments, messages=(), **env):
    lines = b"\n".join(map(encode, messages))
    return CliRunner().invoke(app, list(map(str, arguments)), lines, env, catch_exceptions=False)


def verdicts(result):
    return [(each["status"], rules(each)) for each in map(json.loads, result.stdout.splitlines())]


def test_the_example_judges_a_story():
    kills = [snapshot("s", 2, story_type="KILLED", system_id=system) for system in ("demo-mam", "demo-ncs")]
    result = run("check", "--json", "-", messages=[snapshot("s"), *kills], SOMGATE_RULES=str(EXAMPLE))
    assert (result.exit_code, verdicts(result)) == (1, [(202, []), (400, ["house.only_owner_kills"]), (202, [])])


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("desk", {"desk.py": REFUSING}),
        ("desk.py", {"desk.py": REFUSING}),
        ("json", {"json.py": "import json\njson.loads('1')\n" + REFUSING}),
        ("desk.rules", {"desk/__init__.py": "", "desk/rules.py": REFUSING}),
        ("desk", {"desk/__init__.py": "from .rules import never\n__all__ = ['never']", "desk/rules.py": REFUSING}),
        ("DESK.PY", {"DESK.PY": REFUSING}),
        ("desk_installed", {"site/desk_installed.py": REFUSING}),
        ("etc/my-rules.py", {"etc/my-rules.py": "import desk_words\n" + REFUSING, "etc/desk_words.py": ""}),
        ("desk", {"desk.py": "from os.path import join\nclass Kind: ...\ndef _helper(): ...\n" + REFUSING}),
        (
            "desk",
            {
                "desk.py": "from desk_tools import timed\n@timed\n" + REFUSING,
                "desk_tools.py": "def timed(rule):\n    return lambda *both: rule(*both)",
            },
        ),
    ],
)
def test_each_way_to_name_the_module(write, name, files):
    write(files)
    sys.path.append(str(Path("site").absolute()))
    assert verdicts(run("check", "--json", "--rules", name, "-", messages=[snapshot()])) == [(400, ["house.never"])]


@pytest.mark.parametrize(
    ("name", "source", "said"),
    [
        ("desk_missing", "", "no module desk_missing is installed"),
        ("missing.py", "", "there is no .py file at"),
        ("desk,other", "", "name one module"),
        ("desk", "", "defines no public function"),
        ("desk", "def broken(:", "desk.py, line 1"),
        ("desk", "\nimport desk_missing", "No module named 'desk_missing' ({folder}/desk.py, line 2)"),
        ("desk", "raise SystemExit(0)", "SystemExit"),
        ("desk", "def helper(text): ...", "helper cannot be called as helper(message, story)"),
        ("desk", "async def slow(message, story): ...", "slow is async"),
        ("desk", "__all__ = ['absent']", "absent"),
    ],
)
def test_a_module_that_cannot_be_loaded_stops_the_command(write, name, source, said):
    write({"desk.py": source})
    result = run("check", "--rules", name, "-", messages=[snapshot()])
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{name!r} cannot be loaded" in result.stderr
    assert said.format(folder=Path.cwd()) in result.stderr


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_that_is_not_utf_8_gets_advice(encoding):
    Path("desk.py").write_text(REFUSING.replace("No.", "Non, désolé."), encoding=encoding)
    result = run("check", "--rules", "desk.py", "-", messages=[snapshot()])
    assert (result.exit_code, "Save it as UTF-8" in result.stderr) == (2, True)


def test_a_rule_that_raises_fails_one_message_and_is_named(write):
    write({"desk.py": "def careless(message, story):\n    message['payload']['priority']"})
    result = run("check", "--json", "--rules=desk", "-", messages=[snapshot(), snapshot(priority={"level": "HIGH"})])
    assert (result.exit_code, verdicts(result)) == (1, [(500, ["bus.internal_error"]), (202, [])])
    assert f"house.careless failed: KeyError: 'priority' ({Path.cwd()}/desk.py, line 2)" in result.stderr


def test_explain_describes_a_house_rule_with_its_module_or_without(write):
    write({"desk.py": REFUSING})
    entry = json.loads(run("explain", "--json", SOMGATE_RULES="desk").stdout.splitlines()[-1])
    assert (entry["id"], entry["stage"], entry["fix"]) == ("house.never", "house", "Give up.")
    assert run("explain", "--rules=desk", "house.never").stdout.startswith("house.never\nNothing | passes.\n")
    assert (
        r"| `house.never` | 400 | policy |  | Nothing \| passes. |"
        in run("explain", "--rules=desk", "--markdown").stdout
    )
    assert "None of this name is loaded here" in run("explain", "house.never").stdout
    assert run("explain", "house.<b>").exit_code == 2
