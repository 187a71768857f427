"""Earlier commits of somgate, as contenders."""

from collections.abc import Iterable, Mapping, Sequence
from uuid import uuid4

import pytest

from bench.rig import Rig
from tests import release
from tests.harness import SOMGATE

NOW = "somgate"
BEFORE_STORY_ORDER = "aa5470f"  # the last commit that placed each message by its own key


class MissingCommitError(Exception):
    pass


def commands_for(on: Rig, commits: Iterable[str]) -> Mapping[str, Sequence[str]]:
    """What stands for `somgate`, in this tree and in each commit. A commit's command ends in its folder."""
    try:
        earlier = {commit: release.unpack(on.folder / f"at-{uuid4().hex[:8]}", commit) for commit in commits}
    except pytest.fail.Exception as missing:  # not an Exception, so it would end the other measures too
        raise MissingCommitError(missing.msg) from None
    return {NOW: SOMGATE} | earlier
