"""Each language has every text and word."""

import ast
import re
from importlib.resources import files
from string import Formatter

import pytest

from callsheet.core.transitions import TRANSITIONS
from callsheet.reading.intervals import KINDS
from callsheet.server.console.approvals import ACTIONS
from callsheet.server.console.language import LANGUAGES, language
from callsheet.states import RESOLVABLE

CONSOLE = files("callsheet.server.console")
OTHERS = [tag for tag in LANGUAGES if tag != "en"]


def texts_in_use():
    sources = [*(CONSOLE / "templates").iterdir(), *(file for file in CONSOLE.iterdir() if file.name.endswith(".py"))]
    pattern = r"""(?:\b_\(|(?:\.text|Objection)\(\s*|\(\d+, (?="\{n\}))("[^"]*"|'[^']*')"""
    return {ast.literal_eval(found) for file in sources for found in re.findall(pattern, file.read_text("utf-8"))}


def blanks(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name}


@pytest.mark.parametrize("tag", OTHERS)
def test_a_translation_has_just_the_texts_in_use(tag):
    texts = language(tag).texts
    assert set(texts) == texts_in_use()
    assert [english for english, text in texts.items() if blanks(english) != blanks(text)] == []


@pytest.mark.parametrize("tag", OTHERS)
def test_a_translation_has_every_word(tag):
    def codes(tag):
        return {(group, code) for group, words in language(tag).words.items() for code in words}

    assert codes(tag) == codes("en")


def test_the_engines_codes_have_words():
    words = language("en").words
    assert set(words["state"]) == set(TRANSITIONS)
    assert set(RESOLVABLE) <= set(words["advice"]) <= set(words["reason"])
    assert set(KINDS) <= set(words["time"])
    assert set(ACTIONS) <= set(words["done"]) & set(words["act"])


@pytest.mark.parametrize(
    ("seconds", "english", "chinese"),
    [
        (0.0004, "<1 ms", "<1 毫秒"),
        (0.25, "250 ms", "250 毫秒"),
        (0.9996, "1.0 s", "1.0 秒"),
        (59.99, "1 min", "1 分钟"),
        (3725, "1 h 2 min", "1 小时 2 分钟"),
        (86460, "1 d", "1 天"),
    ],
)
def test_durations(seconds, english, chinese):
    assert (language("en").duration(seconds), language("zh-Hans").duration(seconds)) == (english, chinese)
