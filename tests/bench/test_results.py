import asyncio
import shutil
from contextlib import asynccontextmanager
from xml.etree import ElementTree

import pytest
import uvloop

from bench import saved
from bench.__main__ import options, run
from bench.headline.turns import Traffic
from bench.headline.up import PARTS
from bench.measures import MEASURES, WHOLE_RUN, Measure
from bench.peers.contenders import ROOT
from bench.results import report
from bench.results.targets import TARGETS
from bench.rig import Rig, WrongCountError
from tests.release import LATEST


def headline(side, speed):
    series = {f"{side} lone": [10.0], f"{side} to consumer": [13.0]} | {f"{side} idle {part}": [4.0] for part in PARTS}
    for count in Rig.connections:
        figures = {"rate": speed * count, "p50": 10.0 + count, "p99": 30.0 + count, "behind": 0.0}
        series |= {f"{side} {count} {name}": [value] for name, value in (figures | dict.fromkeys(PARTS, 1.0)).items()}
    return series


def test_the_page_gets_the_figures_and_loses_those_of_an_earlier_run(tmp_path):
    page, chart = tmp_path / "performance.md", tmp_path / "images" / "performance.svg"
    shutil.copy(ROOT / "docs" / "performance.md", page)
    chart.parent.mkdir()
    results = {"connections": headline("somgate", 100) | headline(LATEST, 40), "queue-peers": headline("NATS", 900)}
    report.write_docs(results, "a machine", ["kills"], tmp_path)
    text = page.read_text()
    assert "| 4 | **400**, 14.0, 34.0 | **160**, 14.0, 34.0 | **3,600**, 14.0, 34.0 |" in text
    assert f"Rate at 4 connections, against `{LATEST}` | 400/s | 2.50 | ≥ 2 |" in text
    assert "| 4.00% of a core |  | ≤ 3, missed |" in text
    assert "Not measured: `kills`." in text
    assert len(ElementTree.parse(chart).findall(".//{*}polyline")) == 9

    report.write_docs({}, "a machine", [], tmp_path)
    assert "400" not in page.read_text()
    assert not chart.exists()


def test_a_whole_run_fits_its_time_and_measures_every_target():
    assert sum(MEASURES[name].seconds for name in WHOLE_RUN) <= 25 * 60
    assert {target.measure for target in TARGETS} <= set(WHOLE_RUN)


def fail(_):
    raise WrongCountError


@pytest.mark.parametrize(
    ("arguments", "kept"), [([], {"second": {"rounds": [2]}}), (["--alone"], {"first": {"rounds": [9]}})]
)
def test_a_failure_costs_only_its_own_results_and_a_quick_look_none(tmp_path, arguments, kept):
    saved.save(tmp_path / "results", "first", {"rounds": [9]})
    measures = {"first": Measure(fail, 1, 1, False), "second": Measure(lambda on: {"rounds": [on.rounds]}, 2, 1, False)}
    assert run(measures, options(arguments), tmp_path, tmp_path / "results") == ["first"]
    assert saved.load(tmp_path / "results") == kept


class DoublingQueue:
    def __init__(self):
        self.ids = asyncio.Queue()

    @asynccontextmanager
    async def producer(self):
        async def publish(snapshot):
            for _ in range(2):
                self.ids.put_nowait(snapshot.message_id)

        yield publish

    @asynccontextmanager
    async def consumer(self):
        yield self

    async def pull(self):
        return [await self.ids.get()]

    async def ack(self):
        pass


def test_a_queue_that_doubles_a_message_gets_no_figure():
    with pytest.RaisesGroup(pytest.RaisesExc(WrongCountError, match="twice")):
        uvloop.run(Traffic(DoublingQueue()).warm_up(3))
