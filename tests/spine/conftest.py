import pytest

from tests.spine.pipeline import Pipeline


@pytest.fixture
def pipeline(store):
    made = []

    def make(*arguments, **options):
        made.append(Pipeline(store, *arguments, **options))
        return made[-1]

    yield make
    for each in made:
        each.collector.close()
