import pytest

from p2o_opt.errors import InputError
from p2o_opt.optimize.schedule import Schedule, switched
from p2o_opt.profiles import BUILT_IN, load_profile
from p2o_opt.profiles.accuracy import Accuracy

OWN = 'version = 1\nextends = "arm"\nopset = 13\n[passes]\nfused_hard_swish = false\n[quantize]\nerror_budget = 0.02\n'


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_profiles_name_real_passes(name):
    assert bool(Schedule.of(switched(load_profile(name))).names) == (name != "none")


@pytest.mark.parametrize("text", [OWN, "\ufeff" + OWN, OWN.replace("\n", "\r\n")], ids=["plain", "bom", "crlf"])
def test_a_file_extends_a_profile(text, tmp_path):
    (tmp_path / "my board.toml").write_text(text, encoding="utf-8", newline="")
    profile, arm = load_profile(tmp_path / "my board.toml"), load_profile("arm")
    assert (profile.name, profile.opset, profile.accuracy.error_budget) == ("my board", 13, 0.02)
    assert profile.quantize.weight_bits == arm.quantize.weight_bits
    assert Schedule.of(arm).names - Schedule.of(profile).names == {"fused_hard_swish"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extend = "cpu"', "Did you mean 'extends'"),
        ("[quantize]\nper_chanel = true", "Did you mean 'per_channel'"),
        ('extends = "amr"', "Did you mean 'arm'"),
        ('extends = "own.toml"', "extends itself"),
        ('opset = "17"', "opset"),
        ("[quantize]\nweight_bits = 4", "quantize.weight_bits"),
        ("version = 3", "upgrade"),
        ("opset = ", "not valid TOML"),
        pytest.param("a" + ".a" * 100_000 + " = 1", "20,000 dots", id="endless key"),
    ],
)
def test_mistakes_are_explained(text, message, tmp_path):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_profile(tmp_path / "own.toml")


@pytest.mark.parametrize(
    ("text", "accuracy", "for_any_cpu"),
    [
        ("[quantize]\nerror_budget = 0.02", Accuracy("error", None, 0.02), True),
        ("version = 1\n[quantize]\nerror_budget = 0.02\nmax_loss = 3", Accuracy("task", 3, 0.02), True),
        ("[quantize]\njudge = 'error'\nweight_bits = 7", Accuracy("error"), False),
        (
            "version = 2\n[accuracy]\nerror_budget = 0.02\n[quantize]\nweight_bits = 7",
            Accuracy("task", None, 0.02),
            True,
        ),
    ],
)
def test_only_in_version_1_does_one_key_set_another(text, accuracy, for_any_cpu, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "arm"\n' + text)
    profile = load_profile(tmp_path / "own.toml")
    assert (profile.accuracy, profile.quantize.trained_for_any_cpu) == (accuracy, for_any_cpu)
