"""Shares the tests among parallel processes."""

from functools import cached_property
from itertools import groupby

from xdist.scheduler import LoadScopeScheduling


class FilePartScheduling(LoadScopeScheduling):
    """Tests of one file that follow each other go to one process, so a file's other tests can come much later."""

    @cached_property
    def _parts(self):
        runs = groupby(self.collection, lambda nodeid: nodeid.partition("::")[0])
        return {nodeid: str(number) for number, (_, nodeids) in enumerate(runs) for nodeid in nodeids}

    def _split_scope(self, nodeid):
        return self._parts[nodeid]
