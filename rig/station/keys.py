# pyright: reportUnknownVariableType=false
"""CURVE keys: one folder for the station's computer and one for the controller's."""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import zmq
from zmq.auth.certs import create_certificates, load_certificate
from zmq.utils import z85

from ...common.errors import InputError

_FIX = "`csirig station keys DIR` makes DIR/station for the station and DIR/controller for the rig file"


def make_keys(folder: Path) -> tuple[Path, Path]:
    """Each side gets its own secret key and the other's public key. Returns their folders."""
    station, controller = folder / "station", folder / "controller"
    for side in (station, controller):
        if side.exists():
            raise InputError(f"{side}: already there, and keys are never overwritten; choose another folder")
    station.mkdir(mode=0o700, parents=True)
    controller.mkdir(mode=0o700)
    (station / "authorised").mkdir()
    for side, peer in ((station, controller), (controller, station / "authorised")):
        public, secret = map(Path, create_certificates(side, side.name))
        secret.chmod(0o600)
        public.rename(peer / public.name)
    return station, controller


def _read(path: Path, *, secret: bool) -> tuple[bytes, bytes]:
    try:
        public_key, secret_key = load_certificate(path)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: missing, or not a key file; {_FIX}") from error
    if len(public_key) != 40 or (secret and len(secret_key or b"") != 40):
        raise InputError(f"{path}: the key is damaged; copy the file again")
    return public_key, secret_key or b""


def secure_client(socket: zmq.Socket[bytes], folder: Path) -> None:
    socket.curve_publickey, socket.curve_secretkey = _read(folder / "controller.key_secret", secret=True)
    socket.curve_serverkey = _read(folder / "station.key", secret=False)[0]


@contextmanager
def secured_server(socket: zmq.Socket[bytes], folder: Path) -> Generator[None]:
    """While it lasts, admits only the clients whose public keys are in `authorised/`.

    ZeroMQ asks about each new client on a socket of a fixed name (its RFC 27). pyzmq's own thread for
    answering needs an event loop that Windows lacks.
    """
    socket.curve_publickey, socket.curve_secretkey = _read(folder / "station.key_secret", secret=True)
    authorised = folder / "authorised"
    if not (known := {_read(path, secret=False)[0] for path in authorised.glob("*.key")}):
        raise InputError(f"{authorised}: no controller's .key file, so nobody could connect; {_FIX}")
    socket.curve_server = True
    socket.zap_domain = b"csirig"
    closing = threading.Event()
    questions = cast("zmq.Socket[bytes]", socket.context.socket(zmq.REP))

    def answer() -> None:
        while not closing.is_set():
            if questions.poll(100):
                version, number, *_, mechanism, key = questions.recv_multipart()
                admitted = mechanism == b"CURVE" and z85.encode(key) in known
                questions.send_multipart([version, number, b"200" if admitted else b"400", b"", b"", b""])

    with questions:
        questions.linger = 0
        questions.bind("inproc://zeromq.zap.01")
        thread = threading.Thread(target=answer, name="keys", daemon=True)
        thread.start()
        try:
            yield
        finally:
            socket.close()  # first, since with nobody to ask ZeroMQ admits everyone
            closing.set()
            thread.join()
