"""The Ed25519 keys of evidence. They follow from the bus's signing keys, so every ingress has the same."""

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def seed_of(signing_key: bytes, environment: str) -> bytes:
    return blake3(signing_key + b"\0" + environment.encode(), derive_key_context="somgate evidence 1").digest()


def public_key(seed: bytes) -> str:
    return Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw().hex()
