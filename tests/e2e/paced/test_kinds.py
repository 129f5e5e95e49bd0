from tests.e2e.every_kind import *  # noqa: F403
