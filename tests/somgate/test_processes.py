import socket

from somgate.processes import LOOPBACK, free_port


def test_ports_are_distinct_and_out_of_the_reach_of_outgoing_connections():
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == 500
    assert max(ports) < 32_768


def test_a_preferred_port_is_given_only_while_it_is_free():
    port = free_port()
    assert free_port(port) == port
    with socket.create_server((LOOPBACK, port)):
        assert free_port(port) != port
