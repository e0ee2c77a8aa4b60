"""E-mail, against a real SMTP server with real TLS."""

import asyncio
import email
import email.policy
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from tests.channels.rig import PUBLIC, ask, sending

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


class Mailbox:
    def __init__(self):
        self.mails, self.refusals, self.logins = [], [], []

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop()
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append((envelope.rcpt_tos, mail, server.transport.get_extra_info("ssl_object") is not None))
        return "250 OK"

    def log_in(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login, given.password))
        return AuthResult(success=True)


@pytest.fixture
def smtp(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    @asynccontextmanager
    async def serve(tls="starttls"):
        box = Mailbox()
        options = {"authenticator": box.log_in, "auth_require_tls": False, "hostname": "mail"}
        server = await asyncio.get_running_loop().create_server(
            lambda: SMTP(box, tls_context=context if tls == "starttls" else None, **options),
            "127.0.0.1",
            ssl=context if tls == "implicit" else None,
            port=0,
        )
        box.channel = {
            "type": "email",
            "host": "127.0.0.1",
            "port": server.sockets[0].getsockname()[1],
            "from": "Callsheet <sheet@example.com>",
            "user": "sheet",
            "password": "not-a-password",
            "ca_file": str(tmp_path / "ca.pem"),
        }
        async with server:
            yield box

    return serve


@pytest.mark.parametrize("tls", ["starttls", "implicit"])
async def test_mail_goes_over_tls_to_one_person(sqlite_url, smtp, tls):
    async with smtp(tls) as box, sending(sqlite_url, box.channel | {"tls": tls}) as engine:
        assert (await ask(engine, "退款 20")).state == "sent"
    ((to, mail, is_encrypted),) = box.mails
    assert (to, is_encrypted, box.logins) == (["ann@example.com"], True, [(b"sheet", b"not-a-password")])
    assert mail.get_content_type() == "text/plain"
    assert "| 退款 20" in mail.get_content() and f"{PUBLIC}/decide/" in mail.get_content()


async def test_nothing_is_sent_in_the_clear_by_default(sqlite_url, smtp):
    async with smtp("none") as box, sending(sqlite_url, box.channel) as engine:
        notice = await ask(engine)
    assert (notice.state, box.mails, box.logins) == ("failed", [], []) and "STARTTLS" in notice.error


async def test_an_untrusted_certificate_is_refused(sqlite_url, smtp):
    async with smtp() as box:
        del box.channel["ca_file"]
        async with sending(sqlite_url, box.channel) as engine:
            notice = await ask(engine)
    assert (notice.state, box.logins) == ("failed", []) and "certificate" in notice.error


@pytest.mark.parametrize(("reply", "state"), [("451 Try later", "pending"), ("554 No", "failed")])
async def test_the_reply_code_says_whether_to_try_again(sqlite_url, smtp, reply, state):
    async with smtp() as box, sending(sqlite_url, box.channel) as engine:
        box.refusals.append(reply)
        notice = await ask(engine)
    assert notice.state == state and reply[:3] in notice.error


async def test_an_address_cannot_be_a_list(sqlite_url, smtp):
    async with smtp() as box, sending(sqlite_url, box.channel) as engine:
        await engine.people.set_user("ann", addresses={"email": "ann@example.com,eve@example.com"})
        assert ((await ask(engine)).state, box.mails) == ("failed", [])


async def test_a_label_cannot_add_a_header(sqlite_url, smtp):
    label = "x\r\nBcc: eve@example.com =?utf-8?q?=0D=0ACc:_eve?="
    async with smtp() as box, sending(sqlite_url, box.channel, label=label) as engine:
        await ask(engine)
    ((to, mail, _),) = box.mails
    assert (to, mail["Bcc"], mail["Cc"]) == (["ann@example.com"], None, None)
    assert "Bcc" in mail["Subject"] and "=0D=0A" in mail["Subject"]
