"""How each of the two Kafka libraries connects and logs in."""

import ssl
from typing import Any

from streams.settings import KafkaSettings


def librdkafka_options(settings: KafkaSettings) -> dict[str, Any]:
    optional = {
        "ssl.ca.location": settings.kafka_ca_file or ("probe" if settings.kafka_tls else None),
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file,
        "sasl.mechanism": settings.kafka_sasl_mechanism,
        "sasl.username": settings.kafka_username,
        "sasl.password": settings.kafka_password and settings.kafka_password.get_secret_value(),
    }
    return {
        "bootstrap.servers": settings.kafka,
        "security.protocol": settings.kafka_protocol,
        **{name: str(value) for name, value in optional.items() if value},
    }


def aiokafka_options(settings: KafkaSettings) -> dict[str, Any]:
    """Arguments for any aiokafka client."""
    context = ssl.create_default_context(cafile=settings.kafka_ca_file) if settings.kafka_tls else None
    if context and settings.kafka_cert_file:
        context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    return {
        "bootstrap_servers": settings.kafka,
        "security_protocol": settings.kafka_protocol,
        "ssl_context": context,
        "sasl_mechanism": settings.kafka_sasl_mechanism or "PLAIN",
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password and settings.kafka_password.get_secret_value(),
    }
