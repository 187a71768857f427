"""`somgate up` starts a whole bus. `somgate ingress`, `worker` and `delivery` each start one role."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from somgate.commands.target import DEFAULT_DATA_DIR, explained_setup, fail


def up(
    data_dir: Annotated[Path, typer.Option(help="Where everything is kept.")] = DEFAULT_DATA_DIR,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The HTTP port. 0 picks a free one.")] = 8080,
    kafka: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use this cluster, and start none.")] = None,
    workers: Annotated[
        int, typer.Option(min=1, max=64, help="How many workers to run. A new folder gets as many partitions.")
    ] = 1,
    deliveries: Annotated[
        int, typer.Option(min=0, max=64, help="How many processes of the delivery role to run. 0 serves no queues.")
    ] = 1,
    demo: Annotated[bool, typer.Option("--demo", help="Play a story through the bus, then keep serving.")] = False,
    kafka_only: Annotated[
        bool, typer.Option("--kafka-only", help="Run only the folder's own Kafka, as a restore or a repair needs.")
    ] = False,
) -> None:
    """Run the whole bus on loopback until interrupted."""
    from somgate.local.bus import LocalBus, stop_on_signals

    if kafka_only and (kafka or demo):
        fail("--kafka-only goes with neither --kafka nor --demo.")
    stop_on_signals()
    with (
        explained_setup(),
        suppress(KeyboardInterrupt),
        closing(LocalBus(data_dir, 0 if kafka_only else port, kafka, workers, deliveries)) as bus,
    ):
        if kafka_only:
            bus.run_only_kafka()
        bus.start()
        if demo:
            from somgate.commands.running.demo import play

            play(bus, with_consumer=deliveries > 0)
        print(bus.summary(), flush=True)
        bus.supervise()


def ingress() -> None:
    """Serve HTTP against an existing cluster. Configured by SOMGATE_* variables."""
    from ingress.app import run
    from ingress.portal import mount as portal
    from ingress.settings import IngressSettings

    with explained_setup():
        run(IngressSettings(), portal)


def worker() -> None:
    """Judge the intake topic of an existing cluster. Configured by SOMGATE_* variables."""
    from streams.bus.settings import WorkerSettings
    from streams.worker import run

    with explained_setup():
        run(WorkerSettings())


def delivery() -> None:
    """Serve consumers' queues and the latest snapshots of an existing cluster. Configured by SOMGATE_* variables."""
    from streams.bus.settings import DeliverySettings
    from streams.delivery.role import run

    with explained_setup():
        run(DeliverySettings())
