import random

import pytest

import callsheet as cs
from callsheet.store import memory_search

NOTES = {
    "1": "The customer asked for a refund of the blue kettle",
    "2": "The customer likes the green tea",
    "3": {"subject": "客户要求退款", "order": 8841},
    "4": "退货之后再付款，客户不满意",
    "5": "他养了一只猫 and an iPhone15",
    "6": "Straße ＡＢＣ किताब",
    "7": "not or and near",
}


@pytest.fixture
async def notes(db):
    async with cs.Engine(db) as engine:
        await engine.memory("other").aput("1", "refund 退款 kettle")
        await engine.memory("notes").aput_many(NOTES)
        yield engine.memory("notes")


async def test_the_best_match_comes_first(notes):
    best = {"the REFUND": "1", "退款": "3", "我想申请退款": "3", "8841": "3", "猫": "5", "iphone15": "5"}
    best |= {"STRASSE": "6", "abc": "6", "किताब": "6", "customer tea": "2"}
    assert {query: (await notes.asearch(query))[0].key for query in best} == best
    assert [(entry.key, entry.value) for entry in await notes.asearch("kettle")] == [("1", NOTES["1"])]


async def test_a_query_has_no_syntax(notes):
    for query in ("", "*", '"', "%", "?", "ket*", "subject", "\0", "\ud800", "'; --"):
        assert await notes.asearch(query) == []
    assert [entry.key for entry in await notes.asearch('NOT ("-kettle" | !x:*')] == ["7", "1"]


async def test_text_chooses_what_an_entry_is_found_by(notes):
    await notes.aput("plan", {"steps": ["zebra"]}, text="quarterly report")
    assert await notes.asearch("zebra plan") == []
    assert [entry.value for entry in await notes.asearch("report")] == [{"steps": ["zebra"]}]


async def test_both_databases_rank_alike_even_when_terms_are_too_common_to_read(sqlite_url, postgres_url, monkeypatch):
    for name, value in {"COMMON": 40, "MOST_READ": 50, "LEAST_READ": 10, "MOST_LOOKED_UP": 30}.items():
        monkeypatch.setattr(memory_search, name, value)
    chance = random.Random(1)
    words = ["的", "退款", "订单", *(f"w{n}" for n in range(60))]

    def text(length):
        return " ".join(chance.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=length))

    entries = {f"k{n}": text(chance.randint(3, 12)) for n in range(300)} | {"a": "rare 的 x", "b": "rare y x"}
    queries = ["rare 的", *(text(3) for _ in range(20))]
    results = []
    for url in (sqlite_url, postgres_url):
        async with cs.Engine(url) as engine:
            await engine.memory("m").aput_many(entries)
            results.append([await engine.memory("m").asearch(query, 10) for query in queries])
    assert results[0] == results[1]
    assert all(len(found) == 10 for found in results[0])
    first, second = results[0][0][:2]
    assert (first.key, second.key) == ("a", "b") and first.score > second.score
