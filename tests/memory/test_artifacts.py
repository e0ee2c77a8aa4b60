import asyncio
import hashlib
import io
import itertools
import random
import tracemalloc
import zipfile
from urllib.parse import urlsplit

import pytest

import callsheet as cs
from callsheet.cli.report import task_lines
from tests.memory import s3
from tests.support.flows import Clock, call, ended, flow, safe, scripted

MIB = 2**20
DATA = random.Random(0).randbytes(2 * MIB + 17)


def reference(data, name="data"):
    return cs.Artifact(name=name, media_type="text/plain", size=len(data), hash=hashlib.sha256(data).hexdigest())


async def counts(engine):
    sql = "select (select count(*) from artifacts), (select count(*) from artifact_chunks)"
    return (await engine.runtime.read(lambda store: store.db.query(sql)))[0]


@cs.step(idempotent=True)
def export(mebibytes: int) -> cs.Artifact:
    return cs.context().artifacts.put((bytes([n]) * MIB for n in range(mebibytes)), "export.csv")


@cs.step(idempotent=True)
async def measure(file: cs.Artifact) -> int:
    return sum([len(piece) async for piece in cs.context().artifacts.astream(file)])


@cs.flow
def transfer(mebibytes: int) -> int:
    return measure(export(mebibytes))


async def test_scenario_31_a_large_result_passes_by_reference_in_bounded_memory(storage):
    async with storage() as engine:
        await (await engine.start(transfer, {"mebibytes": 1})).result()
        tracemalloc.start()
        try:
            run = await engine.start(transfer, {"mebibytes": 20})
            assert await run.result() == 20 * MIB
            # A scripted bucket keeps its objects in this process.
            assert engine.config.artifacts.url or tracemalloc.get_traced_memory()[1] < 12 * MIB
        finally:
            tracemalloc.stop()
        detail = await run.task("export")
    assert detail.artifacts == [detail.output]
    assert f"Artifact: export.csv (text/csv, 20,971,520 bytes) {detail.output['hash']}" in task_lines(detail)


async def test_scenario_31_a_plain_20_mb_result_is_stored_outside_the_log(db):
    step = safe("big", "x" * 20_000_000)
    async with cs.Engine(db) as engine:
        run = await engine.start(flow("${len(a)}", a=call(step)))
        assert await run.result() == 20_000_000
        assert len(repr(await run.events())) < 10_000
    assert len(step.calls) == 1


@pytest.mark.parametrize(("idempotent", "state"), [(True, "FAILED"), (False, "BLOCKED")])
async def test_scenario_31_a_result_past_the_limit_stops_once_and_clearly(sqlite_url, idempotent, state):
    step = scripted("huge", then=lambda _: "x" * (65 * MIB), idempotent=idempotent)
    async with cs.Engine(sqlite_url) as engine:
        view = await (await engine.start(flow(a=call(step)))).settled()
    assert (view.state, len(step.calls)) == (state, 1)
    assert "output is 65 MiB; the limit is 64 MiB. Pass bulk data as a cs.Artifact" in view.tasks[0].error["message"]


async def test_every_kind_of_source_gives_the_same_data(storage, tmp_path):
    async def arriving():
        yield DATA[:5]
        yield b""
        yield DATA[5:]

    (tmp_path / "图.png").write_bytes(DATA)
    async with storage() as engine:
        files = engine.artifacts
        made = [await files.aput(source) for source in (tmp_path / "图.png", DATA, io.BytesIO(DATA), arriving())]
        assert {each.hash for each in made} == {reference(DATA).hash}
        assert (made[0].name, made[0].media_type) == ("图.png", "image/png")
        assert await files.aread(made[0].model_dump()) == DATA
        for data in (b"", DATA[:MIB]):
            assert await files.aread(await files.aput(data)) == data
        await files.adelete(made[0])
        with pytest.raises(cs.NotFound):
            await files.aread(made[0])


async def test_an_open_artifact_can_seek(storage):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("big", DATA * 3)
        archive.writestr("small", "hello")

    def unpack(files):
        with files.open(files.put(packed.getvalue(), "a.zip")) as file, zipfile.ZipFile(file) as archive:
            return archive.read("small"), archive.read("big")

    async with storage() as engine:
        assert await asyncio.to_thread(unpack, engine.artifacts) == (b"hello", DATA * 3)


async def test_an_unfinished_upload_is_invisible_and_a_broken_one_leaves_nothing(storage):
    async def breaking():
        yield DATA
        for part in (DATA, DATA[: 2 * MIB]):
            with pytest.raises(cs.NotFound):
                await engine.artifacts.aread(reference(part))
        raise ConnectionError

    async with storage(max_bytes=3 * MIB) as engine:
        with pytest.raises(ConnectionError):
            await engine.artifacts.aput(breaking())
        with pytest.raises(cs.Refused, match="over 3,145,728 bytes"):
            await engine.artifacts.aput(itertools.repeat(DATA))
        assert await counts(engine) == (0, 0)


async def test_a_later_upload_clears_what_a_dead_process_left(db):
    clock = Clock()
    async with cs.Engine(db, clock=clock) as engine:
        await asyncio.to_thread(engine.runtime.services.artifacts.begin("cut", "text/plain", None, 0).write, DATA)
        await engine.artifacts.aput(b"a")
        assert await counts(engine) == (2, 3)
        clock.skip(2 * 86400)
        await engine.artifacts.aput(b"b")
        assert await counts(engine) == (2, 2)


async def test_a_made_up_reference_reads_nothing(db, tmp_path):
    (tmp_path / "private").write_bytes(b"private")
    async with cs.Engine(db) as engine:
        real = await engine.artifacts.aput(b"public")
        for made_up in (reference(b"private", "private"), real.model_copy(update={"size": 3})):
            with pytest.raises(cs.NotFound):
                await engine.artifacts.aread(made_up)
        for made_up in (real.model_copy(update={"hash": str(tmp_path / "private")}), str(tmp_path / "private")):
            with pytest.raises(cs.Refused, match="not an artifact"):
                await engine.artifacts.aread(made_up)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("notes.txt",), "not made from a str"),
        ((io.StringIO("text"),), "made of bytes"),
        ((b"", "../x"), "no folder"),
        ((b"", "x", "text/html\r\nSet-Cookie: a"), "media_type"),
    ],
)
async def test_bad_input_is_explained(sqlite_url, arguments, message):
    async with cs.Engine(sqlite_url) as engine:
        with pytest.raises(cs.Refused, match=message):
            await engine.artifacts.aput(*arguments)


async def test_changed_data_is_noticed(sqlite_url):
    async with cs.Engine(sqlite_url) as engine:
        made = await engine.artifacts.aput(b"right")
        with engine.runtime.services.artifacts.pool.transaction(write=True) as db:
            db.query("update artifact_chunks set body = ?", b"wrong")
        with pytest.raises(cs.StoreError, match="does not match its hash"):
            await engine.artifacts.aread(made)


async def test_a_task_lists_its_accepted_attempts_artifacts_and_its_run_owns_them_all(storage):
    async def fail(_):
        await cs.context().artifacts.aput(b"draft", "draft")
        raise cs.Transient

    step = safe("s", fail, then=lambda _: cs.context().artifacts.aput(b"final", "final"))
    cached = flow("${a}", a=call(step, cache="1h"))
    async with storage() as engine:
        run = await engine.start(cached)
        await ended(run)
        assert [made["name"] for made in (await run.task("a")).artifacts] == ["final"]
        assert (await engine.delete(run.id)).artifacts == 2
        assert await counts(engine) == (0, 0)
        assert await engine.artifacts.aread(await (await engine.start(cached)).result()) == b"final"


async def test_a_bucket_holds_one_plain_object_and_the_database_no_data(sqlite_url, bucket):
    store = s3.client(bucket["endpoint"], bucket["url"])
    async with cs.Engine(sqlite_url, config=cs.Config.parse({"artifacts": bucket})) as engine:
        made = await engine.artifacts.aput(DATA * 5)
        (stored,) = store.list().collect()
        assert bytes(store.get(stored["path"]).bytes()) == DATA * 5
        assert await counts(engine) == (1, 0)
    async with cs.Engine(sqlite_url, config=cs.Config.parse({"artifacts": bucket | {"access_key": "wrong"}})) as engine:
        with pytest.raises(cs.StoreError, match="cannot be used"):
            await engine.artifacts.aread(made)
    async with cs.Engine(sqlite_url, config=cs.Config.parse({"artifacts": bucket})) as engine:
        await engine.artifacts.adelete(made)
        assert store.list().collect() == []


async def test_a_virtual_host_has_the_bucket_in_its_name(sqlite_url, monkeypatch):
    with s3.ScriptedS3() as server:
        # As a proxy too, so that no name has to resolve.
        for name, value in {"http_proxy": server.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        table = {"url": "s3://files/kept", "virtual_host": True, "access_key": s3.ACCESS, "secret_key": s3.SECRET}
        config = cs.Config.parse({"artifacts": table | {"endpoint": f"http://localhost:{server.server_port}/"}})
        async with cs.Engine(sqlite_url, config=config) as engine:
            made = await engine.artifacts.aput(DATA * 5)
            assert await engine.artifacts.aread(made) == DATA * 5
            (key,) = server.objects
            await engine.artifacts.adelete(made)
        assert key.startswith("kept/") and server.objects == {}
        assert {request.headers["Host"] for request in server.requests} == {f"files.localhost:{server.server_port}"}
        assert {urlsplit(request.path).path for request in server.requests} <= {f"/{key}", "/"}
        with pytest.raises(cs.Refused, match="not an IP address"):
            config = cs.Config.parse({"artifacts": table | {"endpoint": server.url}})
            async with cs.Engine(sqlite_url, config=config) as engine:
                await engine.artifacts.aput(b"data")


@pytest.mark.parametrize(
    "table",
    [{"endpoint": "http://127.0.0.1"}, {"url": "s3://b", "access_key": "a"}, {"url": "s3://b", "virtual_host": True}],
)
def test_half_a_bucket_is_refused(table):
    with pytest.raises(cs.Refused, match="artifacts"):
        cs.Config.parse({"artifacts": table})
