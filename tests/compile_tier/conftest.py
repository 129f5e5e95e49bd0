import pytest

from tests.compile_tier.tiny import tiny_vocabulary


@pytest.fixture(scope="session")
def vocabulary():
    return tiny_vocabulary()


@pytest.fixture(scope="session")
def engines(vocabulary):
    from compile_tier.grammars.engines import Engines

    return Engines(vocabulary)
