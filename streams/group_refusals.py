"""Why brokers may keep a worker out of its group, and what to do about it."""

from aiokafka.errors import GroupAuthorizationFailedError, InvalidSessionTimeoutError

_USUAL_LEAST_SECONDS = 6


def explain_refusal(error: BaseException | None, group: str, session_seconds: float) -> tuple[str, str] | None:
    """The cause and the advice, for an error that only an operator can end."""
    if isinstance(error, GroupAuthorizationFailedError):
        return (
            f"Kafka does not let this user join the group {group}.",
            "Grant it Read on the groups that start with the topic prefix: see 'Kafka ACLs' in docs/clusters.md.",
        )
    if not isinstance(error, InvalidSessionTimeoutError):
        return None
    default = f" Kafka's own least is {_USUAL_LEAST_SECONDS} s." if session_seconds < _USUAL_LEAST_SECONDS else ""
    return (
        f"The brokers refuse a session timeout of {session_seconds:g} s.",
        "Set SOMGATE_SESSION_TIMEOUT_SECONDS between their group.min.session.timeout.ms and "
        f"group.max.session.timeout.ms. Or change those to allow {int(session_seconds * 1000)}, "
        f"and restart the brokers.{default}",
    )
