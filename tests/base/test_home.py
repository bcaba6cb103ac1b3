import stat

import pytest

from audition import AuditionError, Client


def modes(home):
    return [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "registry.db")]


def test_a_home_and_its_registry_are_private_whoever_made_them(tmp_path):
    (home := tmp_path / "home").mkdir(mode=0o755)
    Client(home=home).create_key("me")
    assert modes(home) == [0o700, 0o600]
    home.chmod(0o755)
    (home / "registry.db").chmod(0o644)
    Client(home=home).list()
    assert modes(home) == [0o700, 0o600]


def test_a_folder_that_all_share_is_refused_and_left_alone(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(AuditionError, match=r"home_unusable.*other accounts share"):
        Client(home=tmp_path).list()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o1777
