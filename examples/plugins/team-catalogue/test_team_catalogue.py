import pytest
from atdata_team_catalogue import TeamIndex

from atdata.testing import IndexTests


class TestTeamIndex(IndexTests):
    @pytest.fixture
    def index(self, tmp_path):
        return TeamIndex(str(tmp_path))
