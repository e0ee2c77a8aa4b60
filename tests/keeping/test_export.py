import json

import callsheet as cs
from tests.support.flows import flow


async def test_credentials_in_other_shapes_are_hidden_too(sqlite_url):
    secrets = {"X-Api-Key": "LIT1", "passwd": "LIT2", "tokens": ["LIT3"], "db_password": 424242424242}
    given = {"url": "https://example.com/x?page=2&access_token=LIT4", "input_tokens": 777}
    async with cs.Engine(sqlite_url) as engine:
        run = await engine.start(flow("${k}", k={"set": secrets}), given)
        await run.result()
        text = json.dumps(await engine.export(run.id))
    assert not [word for word in ("LIT1", "LIT2", "LIT3", "LIT4", "424242424242") if word in text]
    assert "page=2" in text and '"input_tokens": 777' in text
