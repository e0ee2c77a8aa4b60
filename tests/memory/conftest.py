import uuid

import pytest

import callsheet as cs
from tests.memory import s3


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3.endpoint() as url:
        yield url


@pytest.fixture
def bucket(s3_endpoint):
    """An [artifacts] table. Its keys are always given, so that the client looks for none elsewhere."""
    keys = {"access_key": s3.ACCESS, "secret_key": s3.SECRET}
    return {"url": f"s3://files/{uuid.uuid4().hex}", "endpoint": s3_endpoint, "region": "us-east-1", **keys}


@pytest.fixture(params=["sqlite", "postgres", "s3"])
def storage(request):
    """Makes an engine for each place where artifacts can be kept."""
    url = request.getfixturevalue("postgres_url" if request.param == "postgres" else "sqlite_url")
    table = request.getfixturevalue("bucket") if request.param == "s3" else {}
    return lambda **more: cs.Engine(url, config=cs.Config.parse({"artifacts": table | more}))
