import os
from pathlib import Path

import callsheet as cs


@cs.step
def record(text: str) -> str:
    with open("effects.txt", "a", encoding="utf-8") as file:
        file.write(f"{text}\n")
    return text


@cs.step(idempotent=True)
def judge(text: str) -> str:
    if text.startswith("bad") and not Path("mended").exists():
        raise cs.Permanent(text)
    cs.context().report_usage(model_calls=1, input_tokens=10, output_tokens=2)
    return text


@cs.step
def lose_contact() -> int:
    raise cs.Unknown("no answer")


@cs.step
def chatter() -> int:
    print("from print")
    os.write(1, b"from the descriptor\n")
    return 1


@cs.step
def hold() -> str:
    os.write(2, b"holding\n")
    return os.read(0, 100).decode().strip()


@cs.flow
def echo(text: str) -> str:
    return record(judge(text))


@cs.flow
def each(texts: list[str]) -> list[str]:
    return cs.map(texts, judge)


@cs.flow
def gated(text: str) -> str:
    return record(cs.approval(text, approvers=["lead"]).value)


@cs.flow
def doubtful() -> int:
    return lose_contact()


@cs.flow
def noisy() -> int:
    return chatter()


@cs.flow
def held() -> str:
    return hold()
