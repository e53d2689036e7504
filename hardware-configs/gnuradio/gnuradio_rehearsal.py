"""Try `csirig station iq` with no radio: GNU Radio sends the pilots through known channels, with noise.

Run it with the Python that has GNU Radio, in the folder that `csirig station pilots` wrote.
"""

import argparse
import signal
from pathlib import Path

import numpy as np
from gnuradio import analog, blocks, filter, gr, zeromq

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--antennas", type=int, default=4)
parser.add_argument("--sample-rate-hz", type=float, default=250e3)
parser.add_argument("--noise", type=float, default=0.01, help="RMS of each complex sample")
parser.add_argument("--address", default="tcp://127.0.0.1:5556")
parser.add_argument("--push", action="store_true", help="a PUSH sink without tags, in place of PUB with")
options = parser.parse_args()

pilots = sorted(Path().glob("user*.cf32"), key=lambda path: int(path.stem[4:]))
if not pilots:
    parser.error("no user0.cf32 here; run `csirig station pilots .` first")

# Four paths from each user to each antenna, saved so that the estimates can be compared with them.
taps = np.zeros((len(pilots), options.antennas, 10), complex)
phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (len(pilots), options.antennas, 4))
taps[..., [0, 2, 5, 9]] = np.exp(1j * phases) * [0.3, 0.2, 0.1, 0.05] / len(pilots)
np.save("taps.npy", taps)

ITEM = gr.sizeof_gr_complex
graph = gr.top_block()
users = [blocks.file_source(ITEM, str(path), repeat=True) for path in pilots]
vector = blocks.streams_to_vector(ITEM, options.antennas)
for antenna in range(options.antennas):
    air = blocks.add_cc()
    for user, source in enumerate(users):
        graph.connect(source, filter.fir_filter_ccc(1, taps[user, antenna].tolist()), (air, user))
    graph.connect(analog.noise_source_c(analog.GR_GAUSSIAN, options.noise, antenna + 1), (air, len(users)))
    graph.connect(air, (vector, antenna))
make_sink = zeromq.push_sink if options.push else zeromq.pub_sink
sink = make_sink(ITEM, options.antennas, options.address, 100, not options.push)
graph.connect(vector, blocks.throttle(ITEM * options.antennas, options.sample_rate_hz), sink)

signal.signal(signal.SIGINT, signal.SIG_DFL)
print(f"Sending {len(users)} users on {options.antennas} antennas to {sink.last_endpoint()}", flush=True)
graph.run()
