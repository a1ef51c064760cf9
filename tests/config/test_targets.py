import pytest

from mcpbridge import ConfigError, load_toolset
from mcpbridge.config.targets import parse_target
from tests.support.processes import ROOT


def test_a_folder_is_no_target_unless_a_program_has_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sh").mkdir()
    with pytest.raises(ConfigError, match=r"'\.' is a folder\. A target is a Python file"):
        load_toolset(parse_target(".", commands=True))
    assert load_toolset(parse_target("sh", commands=True)).server_info.command == "sh"


@pytest.mark.parametrize(
    ("name", "hint"), [("word_cont", "Did you mean 'word_count'"), ("zzz", r"It has: word_count, common_words\.")]
)
def test_a_wrong_name_in_a_file_gets_the_near_one_or_them_all(name, hint):
    with pytest.raises(ConfigError, match=hint):
        load_toolset(f"{ROOT / 'configs' / 'tools.py'}:{name}")
