import pytest

from fraudgate import FraudgateError
from fraudgate_stream.settings import load_settings
from testbed import example_config


def test_the_example_file_shows_every_default():
    assert example_config.PATH.read_text() == example_config.render(), (
        "run `python -m testbed.example_config`"
    )
    assert load_settings(example_config.PATH) == load_settings()


def test_the_environment_overrides_single_keys(tmp_path, monkeypatch):
    (file := tmp_path / "f.toml").write_text('[kafka]\nbrokers = "a:1"\npartitions = 3\n')
    monkeypatch.setenv("FRAUDGATE_KAFKA__BROKERS", "b:2")
    monkeypatch.setenv("FRAUDGATE_COSTS__COST_FP", "7.5")

    settings = load_settings(file)

    assert (settings.kafka.brokers, settings.kafka.partitions) == ("b:2", 3)
    formulas = settings.blank_policy().costs.for_segment()
    assert (formulas.fn, formulas.fp) == ((1, 0), (0, 7.5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[kafka]\nbroker = "secret"', "kafka.broker: unknown key"),
        ("[kafak]", "kafak: unknown key"),
        ('[kafka]\npassword = "secret"', "set sasl_mechanism, username and password together"),
        ('[costs]\ncost_fn = "lots"', "cost_fn must be a finite number or a formula"),
        ("[segments]\nband_edges = [10, 5]", "positive and rising"),
        ('[topics]\nflags = "decisions"', "a name of its own"),
        ('[fields]\ntime = "amount"', "amount and time both name 'amount'"),
        ('_env_file = "x"', "_env_file: unknown key"),
        ("[kafka", "line 1|end of document"),
    ],
)
def test_a_mistake_in_the_file_is_named_without_its_value(tmp_path, text, cause):
    (file := tmp_path / "f.toml").write_text(text)

    with pytest.raises(FraudgateError, match=cause) as refusal:
        load_settings(file)

    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["FRAUDGATE_KAFAK__BROKERS", "FRAUDGATE_KAFKA__BROKER"])
def test_a_mistyped_variable_is_refused(monkeypatch, name):
    monkeypatch.setenv(name, "x")

    with pytest.raises(FraudgateError, match=r"no section|unknown key"):
        load_settings()
