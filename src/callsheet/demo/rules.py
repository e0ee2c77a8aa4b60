"""Sorts tickets by keyword, for when no model is configured."""

import re

from callsheet.demo.records import Department, Kind, Triage

# The first kind that matches wins.
_KINDS: dict[Kind, str] = {
    "refund": r"refund|money back|reimburs|charged (me )?twice|double.?charg|duplicate|chargeback",
    "complaint": r"complain|unacceptable|ridiculous|angry|upset|unhappy|frustrat|terrible|disappoint|fed up",
    "problem": r"not\b|\w+n't|cannot|never|fail|declin|wrong|lost|stole|missing|stuck|pending|error|broke|still\b",
}
_DEPARTMENTS: dict[Department, str] = {
    "security": r"fraud|stole|lost\b|hack|compromis|unauthori[sz]|suspicious|recogni[sz]e|didn't make|did not make",
    "transfers": r"transfer|beneficiar|recipient|payee|swift|sepa\b|iban|sen[dt] money|salary",
    "cash": r"atms?\b|cash\b|withdr[ae]w|cheque",
    "payments": r"payment|purchase|merchant|seller|direct debit|refund|exchang|currenc|twice",
    "accounts": r"top(ped|ping)?.?ups?\b|identity|verif|passcode|password|my details|(clos|delet|open)\w* (my|an) acc",
    "cards": r"pin\b|contactless|(new|virtual|spare|replacement) card|(kept|ate|swallowed|took) my card|activat|expir",
}


def triage(text: str) -> Triage:
    text = text.lower().replace("’", "'")
    kinds = [kind for kind, words in _KINDS.items() if _mentions(words, text)]
    departments = [department for department, words in _DEPARTMENTS.items() if _mentions(words, text)]
    # Tickets for every department mention a card, so the bare word decides only when nothing else does.
    departments = departments or ["cards" if _mentions("card", text) else "accounts"]
    return Triage(kind=kinds[0] if kinds else "question", departments=departments[:3])


def _mentions(words: str, text: str) -> bool:
    return re.search(rf"\b(?:{words})", text) is not None
