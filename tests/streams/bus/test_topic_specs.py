import pytest

from streams.bus.settings import KafkaSettings
from streams.bus.topic_specs import DeliveryTopics, Topics, delivery_specs, specs


@pytest.mark.parametrize(("replicas", "unsynced"), [(1, {"som.replies", "som.queue-replies"}), (3, set())])
def test_a_lone_broker_is_spared_syncing_only_the_replies(replicas, unsynced):
    settings = KafkaSettings(kafka="127.0.0.1:9092")
    every = specs(Topics.of(settings), 8) | delivery_specs(DeliveryTopics.of(settings), 8)
    assert {name for name, spec in every.items() if "flush.messages" in spec.config(settings, replicas)} == unsynced
