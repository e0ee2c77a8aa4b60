import re
import subprocess
import sys
import tomllib

import pytest

from callsheet.config import Breaker, Config, ConfigError, GlobalBreaker, Limits, Price
from callsheet.config.settings import Setting

FULL = """
db = "postgresql://app:p%40ss-word@127.0.0.1/runs"
broker = "redis://:pw@127.0.0.1"
deps = "app:lifespan"

[models.default]
model = "openai:gpt-6.1-terra"
api_key = "env:LLM_KEY"
price = { input = 0.25, output = 2.0 }
concurrency = 4

[resources.crm]
base_url = "https://crm.example.com"
headers = { Authorization = "Bearer crm-token-1", Accept = "application/json", X-Org = "env:CRM_ORG" }
concurrency = 20
rate = "600/min"
retry_budget = 0.2
breaker = { reset = "manual", cooldown = "250ms" }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CALLSHEET_DB", "LLM_KEY", "CRM_ORG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def full(tmp_path):
    (tmp_path / "callsheet.toml").write_text(FULL, encoding="utf-8-sig")
    return Config.load()


def test_no_file_gives_the_defaults():
    config = Config.load()
    assert config.database(None) == "sqlite:///.callsheet/callsheet.db"
    assert config.limits("any") == Limits(None, None, 0.1, Breaker("auto", 0.5, 20, 10, 1))
    assert config.breaker == GlobalBreaker(True, 0.9, 2000, 60)


def test_a_full_file_with_a_byte_order_mark(full):
    assert full.deps == "app:lifespan"
    assert full.limits("crm") == Limits(20, 10.0, 0.2, Breaker("manual", cooldown=0.25))
    assert full.limits("model:default").concurrency == 4
    assert full.limits("default").concurrency is None
    assert full.models["default"].price == Price(0.25, 2.0)


def test_a_variable_is_read_when_it_is_needed(full, monkeypatch):
    with pytest.raises(ConfigError, match=r"models\.default\.api_key .* LLM_KEY, which is not set"):
        full.models["default"].api_key.get()
    monkeypatch.setenv("LLM_KEY", "sk-123456\n")
    assert full.models["default"].api_key.get() == "sk-123456"


def test_the_order_of_database_sources(monkeypatch):
    config = Config.parse({"db": "env:NO_SUCH_DB"})
    with pytest.raises(ConfigError, match="NO_SUCH_DB"):
        config.database(None)
    monkeypatch.setenv("CALLSHEET_DB", "sqlite:///env.db")
    assert config.database(None) == "sqlite:///env.db"
    assert config.database("sqlite:///flag.db") == "sqlite:///flag.db"


@pytest.mark.parametrize("written", ["sqlite:///state/runs.db", "state/runs.db", "sqlite:///{folder}/state/runs.db"])
def test_a_sqlite_path_is_relative_to_the_file(tmp_path, written):
    folder = tmp_path / "app"
    folder.mkdir()
    (folder / "other.toml").write_text(f"db = '{written.format(folder=folder)}'")
    assert Config.load("app/other.toml").db == f"sqlite:///{folder / 'state/runs.db'}"


@pytest.mark.parametrize(("written", "per_second"), [("10/s", 10), ("120 / min", 2), ("100/10s", 10), (5, 5)])
def test_rates(written, per_second):
    assert Config.parse({"resources": {"a": {"rate": written}}}).limits("a").rate == per_second


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[modles.a]", "modles is not a setting. Did you mean 'models'"),
        ("[resources.a]\nconcurency = 1", "resources.a.concurency .* Did you mean 'concurrency'"),
        ("[resources.a]\nbreaker = { rest = 'auto' }", "Did you mean 'reset'"),
        ("[resources.a]\nbreaker = { reset = 'never' }", 'one of "auto", "manual", "off"'),
        ("[resources.a]\nconcurrency = 0", "1 or more"),
        ("[resources.a]\nconcurrency = true", "whole number"),
        ("[resources.a]\nrate = 'fast'", "600/min"),
        ("[resources.a]\nrate = '0/s'", "above zero"),
        ("[resources.a]\nretry_budget = nan", "from 0 to 1"),
        ("[resources.a]\nheaders = { A = 1 }", "headers.A must be set to text"),
        ("[models.a]\napi_key = 'hunter2-key'", "models.a.model must be set"),
        ("[models]\napi_key = 'hunter2-key'", "models.api_key must be a table"),
        ("[models.a]\nmodel = 'm'\nprice = { input = 1 }", "price.output must be a number"),
        ("[breaker]\nwindow = 'soon'", "breaker.window must be a duration"),
        ("[breaker]\nfailure_rate = 0", "above 0"),
        ("[breaker]\nenabled = 'no'", "true or false"),
        ("db = hunter2-key", "not valid TOML.*line 1"),
    ],
)
def test_a_fault_names_its_key_and_no_secret(tmp_path, text, message):
    (tmp_path / "callsheet.toml").write_text(text)
    with pytest.raises(ConfigError, match=message) as caught:
        Config.load()
    assert str(caught.value).startswith("callsheet.toml")
    assert "hunter2" not in str(caught.value)


def test_unreadable_files(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml cannot be read"):
        Config.load("absent.toml")
    (tmp_path / "callsheet.toml").write_text("db = 'x'", encoding="utf-16")
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        Config.load()


def test_secrets_stay_out_of_repr_and_redacted_text(full, monkeypatch):
    monkeypatch.setenv("LLM_KEY", 'sk-"quoted"')
    monkeypatch.setenv("CRM_ORG", "org-998877")
    assert not any(secret in repr(full) for secret in ("ss-word", "crm-token", ":pw@", "quoted"))
    text = r'sk-"quoted" sk-\"quoted\" crm-token-1 org-998877 p@ss-word redis://:pw@h/0 application/json'
    assert full.redact(text) == "*** *** *** *** *** redis://:***@h/0 application/json"


def test_importing_it_loads_no_client_library():
    code = "import sys, callsheet.config; print(sorted({'httpx', 'pydantic_ai', 'openai'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_documented_examples_load(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/configuration.md").read_text(encoding="utf-8")
    *examples, defaults = (Config.parse(tomllib.loads(text)) for text in re.findall(r"```toml(.*?)```", manual, re.S))
    assert all("default" in example.models for example in examples)
    assert defaults == Config()


@pytest.mark.parametrize("written", ["whsec_a2V5cw==", "whsec_a2V5cw", "a2V5cw==", "whsec_a2V5\ncw=="])
def test_a_webhook_secret_is_read_however_its_base64_is_laid_out(written):
    assert Setting(written, "secret").webhook_key() == b"keys"


@pytest.mark.parametrize(("written", "shortest"), [("whsec_", 1), ("whsec_a2V5!cw==", 1), ("whsec_a2V5cw==", 5)])
def test_a_webhook_secret_that_is_not_base64_or_too_short_is_refused(written, shortest):
    with pytest.raises(ConfigError, match="secret must be whsec_"):
        Setting(written, "secret").webhook_key(shortest)
