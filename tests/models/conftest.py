from model_fixtures import lab, run, small_room  # noqa: F401
