from tests.agents.conftest import config, finish, model, running

__all__ = ["config", "finish", "model", "running"]
