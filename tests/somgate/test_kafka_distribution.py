import cjdk
import pytest

from somgate.kafka_distribution import java
from somgate.processes import StartError

find_java = java.__wrapped__  # without its memory of the real one


@pytest.fixture
def put_java_on_path(tmp_path, monkeypatch):
    """PATH starts empty, and no Java can be fetched."""

    def offline(**_):
        raise OSError("no route to host")

    def put(version):
        program = tmp_path / "java"
        program.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        program.chmod(0o700)
        return str(program)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cjdk, "java_home", offline)
    return put


@pytest.mark.parametrize("version", ["17.0.15", "25"])
def test_a_recent_java_on_path_is_used(put_java_on_path, version):
    assert put_java_on_path(version) == find_java()


@pytest.mark.parametrize("version", [None, "1.8.0_402", "11.0.2"])
def test_without_a_recent_java_or_a_way_to_fetch_one_the_message_says_what_to_install(put_java_on_path, version):
    if version:
        put_java_on_path(version)
    with pytest.raises(StartError, match=r"(?s)no route to host.*Install Java 17 or newer.*--kafka"):
        find_java()
