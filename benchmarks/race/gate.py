"""A contender's side of taking turns."""

import socket


def end_round(port: int, loss: float) -> None:
    """Report the round's mean loss, and wait for the next turn."""
    with socket.create_connection(("127.0.0.1", port)) as gate:
        gate.sendall(f"{loss}\n".encode())
        gate.recv(1)
