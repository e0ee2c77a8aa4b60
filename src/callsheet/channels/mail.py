"""E-mail, as plain text over SMTP."""

from __future__ import annotations

import smtplib
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from functools import partial

from callsheet.channels.message import ConfiguredChannel, Message
from callsheet.config.channels import ChannelConfig
from callsheet.errors import Permanent, Transient
from callsheet.executors.threads import Threads

_TEXT_BYTES = 100_000
_SOCKET_SECONDS = 20.0
_ONE_ADDRESS = r"[A-Za-z0-9._+'=-]+@[A-Za-z0-9.-]+"


class Mail(ConfiguredChannel):
    timeout = 120.0

    def __init__(self, config: ChannelConfig, threads: Threads) -> None:
        super().__init__(config)
        self._threads = threads
        self._sender = parseaddr(config["from"])[1]
        if "@" not in self._sender or not config["from"].isprintable():
            raise config.wrong("from", "an e-mail address")

    async def send(self, message: Message) -> None:
        domain = self._sender.rpartition("@")[2]
        mail = EmailMessage()
        mail["From"] = self.config["from"]
        mail["To"] = message.address("email", _ONE_ADDRESS, "one address, such as name@example.com")
        mail["Subject"] = message.title
        mail["Date"] = formatdate(usegmt=True)
        mail["Message-ID"] = f"<{message.notice.id}@{domain}>"  # the same on a retry, so a mailbox can drop the copy
        mail["Auto-Submitted"] = "auto-generated"  # an out-of-office reply would quote the personal link
        mail.set_content(message.text(_TEXT_BYTES)[0], cte="quoted-printable")
        try:
            await self._threads.call(partial(self._submit, mail, domain))
        except smtplib.SMTPRecipientsRefused as refusal:
            raise _by_code(*next(iter(refusal.recipients.values()))) from None
        except smtplib.SMTPResponseException as refusal:
            raise _by_code(refusal.smtp_code, refusal.smtp_error) from None
        except (smtplib.SMTPNotSupportedError, ssl.SSLCertVerificationError) as error:
            raise Permanent(f"The mail was not sent: {error} Check the channel's tls, ca_file and user.") from None

    def _submit(self, mail: EmailMessage, domain: str) -> None:
        config = self.config
        context = ssl.create_default_context(cafile=config.get("ca_file"))
        connect = partial(smtplib.SMTP_SSL, context=context) if config.tls == "implicit" else smtplib.SMTP
        with closing(connect(config["host"], config.smtp_port, domain, timeout=_SOCKET_SECONDS)) as smtp:
            if config.tls == "starttls":
                smtp.starttls(context=context)
            if "user" in config:
                smtp.login(config["user"], config["password"])
            smtp.send_message(mail)
            with suppress(OSError):  # the mail has been accepted
                smtp.quit()


def _by_code(code: int, reply: bytes | str) -> Exception:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    return (Permanent if code >= 500 else Transient)(f"The mail server answered {code}: {text}")
