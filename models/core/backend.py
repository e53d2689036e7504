"""TensorFlow and Keras, without their start-up messages. Import this module late: it takes seconds."""

import logging
import os
from functools import cache
from importlib import import_module
from typing import Any

from .installed import require_tensorflow

require_tensorflow()
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the validator and a training may share a GPU
os.environ["KERAS_BACKEND"] = "tensorflow"

tf: Any = import_module("tensorflow")
keras: Any = import_module("keras")
tf.get_logger().setLevel(logging.ERROR)


@cache
def strategy() -> Any:
    """All the hosts that TF_CONFIG names, or else all of this computer's GPUs."""
    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_physical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()
