from tests.vision import staged_of, vision_folder  # noqa: F401
