from contextlib import closing

import pytest

from tests.docs.desk import Desk


@pytest.fixture
def desk(tmp_path):
    with closing(Desk(tmp_path)) as desk:
        yield desk
