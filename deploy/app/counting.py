import callsheet as cs


@cs.step(idempotent=True)
def count_words(text: str) -> int:
    return len(text.split())
