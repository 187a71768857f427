"""The ingress's own settings."""

from typing import Annotated, Self

from pydantic import Field, IPvAnyNetwork, StringConstraints, model_validator
from pydantic_settings import NoDecode

from streams.bus.settings import CommaList, Secret
from streams.registry.identity.people import SignInSettings

Networks = Annotated[list[IPvAnyNetwork], NoDecode, CommaList]
PublicKey = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$", to_lower=True)]


class IngressSettings(SignInSettings):
    port: int = Field(8080, ge=0, le=65535, description="The port to listen on.")
    admin_token: Secret = Field(description="The bearer token of the bus's admin. 32 characters or more.")
    verdict_wait_seconds: float = Field(8, gt=0, description="How long a request waits for its verdict.")
    allow: Networks = Field([], description="CIDR ranges that may connect, comma-separated. Empty: all.")
    deny: Networks = Field([], description="CIDR ranges that may not connect. It wins over the allow list.")
    trusted_proxies: Networks = Field([], description="CIDR ranges whose X-Forwarded-For is believed.")
    address_rate_limit: float = Field(20_000, gt=0, description="Requests or bulk events a second, per address.")
    connection_rate_limit: float = Field(10_000, gt=0, description="The same per connection, unless it has its own.")
    max_waiting: int = Field(4096, ge=1, description="Messages that may wait for a verdict, and bodies being read.")
    max_buffered_bytes: int = Field(64 << 20, ge=1, description="Bytes held for single messages, in all.")
    max_bulk_bytes: int = Field(96 << 20, ge=1, description="Bytes held for bulk requests and their answers, in all.")
    max_polls: int = Field(2048, ge=1, description="Pulls that may wait. Never more than half of the connections.")
    max_streams: int = Field(2048, ge=1, description="Live streams. Never more than a quarter of the connections.")
    max_stream_links: int = Field(500_000, ge=1, description="Links held in memory for live streams, in all.")
    max_answer_bytes: int = Field(128 << 20, ge=8 << 20, description="Bytes held for answers to reads, in all.")
    body_timeout_seconds: float = Field(10, gt=0, description="How long a body may take. A bulk gets six times this.")
    max_connections: int = Field(8192, ge=1, description="Open connections. When full, the longest idle is dropped.")
    idle_timeout_seconds: float = Field(75, gt=0, description="How long to wait for a request's headers.")
    portal_index: bool = Field(True, description="Keep the index that the portal's timeline and audit read.")
    retired_evidence_keys: Annotated[list[PublicKey], NoDecode, CommaList] = Field(
        [], description="Public keys that signed evidence before a rotation, comma-separated. They are still served."
    )

    @model_validator(mode="after")
    def _metrics_token_opens_nothing_else(self) -> Self:
        for name in ("admin_token", "signing_key"):
            if self.metrics_token == getattr(self, name):
                raise ValueError(f"SOMGATE_METRICS_TOKEN must differ from SOMGATE_{name.upper()}, which opens far more")
        return self
