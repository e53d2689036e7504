"""A whole station for a radio's computer that has only pyzmq and numpy.

Put your radio into `measure`, set the three constants, and run:

    python standalone_station.py [ENDPOINT [KEYS]]

KEYS is the `station` folder that `csirig station keys` makes. Test with `csirig station check`.
"""

import itertools
import json
import sys
import threading
import time
import uuid
from pathlib import Path

import numpy as np
import zmq
import zmq.auth
from zmq.utils import z85

USERS, ANTENNAS = 4, 64
FREQUENCIES_HZ = 2.61e9 + 400e3 * (np.arange(100) - 49.5)
SOURCE = "simulated"  # "measured", once `measure` does

SHAPE = (USERS, ANTENNAS, len(FREQUENCIES_HZ))
SEQ = itertools.count()
BOOT_ID = uuid.uuid4().hex


def measure():
    """Begin a new measurement, never one from a buffer. Returns complex (users, antennas, subcarriers)."""
    return 1 + 0.05 * (np.random.standard_normal(SHAPE) + 1j * np.random.standard_normal(SHAPE))


def answer(op):
    """The reply's fields, and its binary frames."""
    if op == "describe":
        counts = {"users": USERS, "antennas": ANTENNAS}
        return {"protocol": 1, **counts, "frequencies_hz": FREQUENCIES_HZ.tolist(), "source": SOURCE}, []
    if op == "clock":
        return {"time_ns": time.perf_counter_ns()}, []
    if op == "capture":
        began_ns = time.perf_counter_ns()
        csi = np.ascontiguousarray(measure(), "<c8")
        if csi.shape != SHAPE:
            raise ValueError(f"measure() returned the shape {csi.shape}, not {SHAPE}")
        return {"seq": next(SEQ), "time_ns": began_ns, "dtype": "float32"}, [csi.tobytes()]
    raise ValueError("unknown op")


def require_keys(socket, folder):
    """ZeroMQ asks about each new client on a socket of a fixed name. Only known keys are admitted."""
    known = zmq.auth.load_certificates(Path(folder, "authorised"))
    questions = socket.context.socket(zmq.REP)
    questions.bind("inproc://zeromq.zap.01")

    def admit():
        while True:
            version, number, *_, mechanism, key = questions.recv_multipart()
            status = b"200" if mechanism == b"CURVE" and z85.encode(key) in known else b"400"
            questions.send_multipart([version, number, status, b"", b"", b""])

    threading.Thread(target=admit, daemon=True).start()
    secret_file = Path(folder, "station.key_secret")
    socket.curve_publickey, socket.curve_secretkey = zmq.auth.load_certificate(secret_file)
    socket.curve_server = True


def main(endpoint="tcp://127.0.0.1:5555", keys=None):
    if not keys and not endpoint.startswith("tcp://127.0.0.1:"):
        sys.exit(f"{endpoint} could be reached from other computers; give a folder of keys after it")
    socket = zmq.Context().socket(zmq.REP)
    socket.maxmsgsize = 1 << 20
    if keys:
        require_keys(socket, keys)
    socket.bind(endpoint)
    print("Serving on", socket.last_endpoint.decode(), flush=True)
    while True:
        if not socket.poll(500):  # lets Ctrl-C through on Windows
            continue
        frames, request_id = socket.recv_multipart(), None
        try:
            request = json.loads(frames[0])
            request_id = request["id"]
            reply, binary = answer(request["op"])
        except Exception as error:
            reply, binary = {"error": repr(error)}, []
        socket.send_multipart([json.dumps({"id": request_id, "boot_id": BOOT_ID, **reply}).encode(), *binary])


if __name__ == "__main__":
    main(*sys.argv[1:])
