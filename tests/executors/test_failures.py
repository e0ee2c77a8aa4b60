import asyncio
import http.client
from subprocess import CalledProcessError
from types import SimpleNamespace
from urllib.error import HTTPError

import httpx
import pytest

from callsheet.errors import Permanent, Transient, Unknown
from callsheet.executors.failures import MAX_MESSAGE, outcome_of


def error(kind=RuntimeError, *args, **attributes):
    made = kind(*args)
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


class Awkward(Exception):
    @property
    def response(self):
        raise RuntimeError("no response was set")

    def __str__(self):
        raise RuntimeError("no text either")


@pytest.mark.parametrize(
    ("raised", "status"),
    [
        (error(Permanent, __cause__=Transient()), "permanent"),
        (error(Transient, __cause__=Unknown()), "transient"),
        (error(__cause__=Transient()), "transient"),
        (error(__context__=Transient()), "error"),
        (error(__context__=Unknown()), "unknown"),
        (error(__context__=error(__cause__=TimeoutError())), "unknown"),
        (ExceptionGroup("several", [Transient(), ValueError()]), "error"),
        (ExceptionGroup("several", [ValueError(), BrokenPipeError()]), "unknown"),
        (httpx.ReadTimeout("slow"), "unknown"),
        (httpx.RemoteProtocolError("cut"), "unknown"),
        (http.client.IncompleteRead(b""), "unknown"),
        (asyncio.CancelledError(), "unknown"),
        (HTTPError("/", 503, "busy", None, None), "unknown"),
        (error(response=SimpleNamespace(status_code=500)), "unknown"),
        (error(response=SimpleNamespace(status_code=404)), "error"),
        (CalledProcessError(-2, "pay"), "unknown"),
        (CalledProcessError(130, "pay"), "unknown"),
        (CalledProcessError(2, "pay"), "error"),
        (KeyboardInterrupt(), "unknown"),
        (Awkward(), "error"),
    ],
)
def test_an_exception_is_classed_by_what_it_says_about_the_effect(raised, status):
    assert outcome_of(raised, str).status == status


def test_a_circular_chain_of_causes_ends():
    first = error()
    first.__cause__ = error(TimeoutError, __cause__=first)
    assert outcome_of(first, str).status == "unknown"


@pytest.mark.parametrize(("given", "kept"), [(2.5, 2.5), ("3", 3), (-1, 0), (float("nan"), 0), ("soon", None)])
def test_retry_after_is_a_number_of_seconds_or_ignored(given, kept):
    assert outcome_of(Transient(retry_after=given), str).retry_after == kept


def test_errors_are_redacted_cut_short_and_carry_the_users_traceback():
    hidden = "sec" + "ret"
    with pytest.raises(ValueError) as caught:
        raise ValueError(hidden + "x" * 2 * MAX_MESSAGE)
    described = outcome_of(caught.value, lambda text: text.replace(hidden, "***")).error
    assert (described["type"], len(described["message"])) == ("ValueError", MAX_MESSAGE)
    assert hidden not in str(described) and "test_failures.py" in described["traceback"]
