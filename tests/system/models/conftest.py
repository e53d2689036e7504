from model_fixtures import boardroom, lab, model, run, small_room  # noqa: F401
