"""The envelope of WeCom's callbacks and of the replies to them."""

from __future__ import annotations

import base64
import hashlib
import os
import re

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from callsheet.channels.tickets import Forged
from callsheet.config.channels import ChannelConfig
from callsheet.server.channels.bodies import require_signature

_PADDING = padding.PKCS7(256)  # to 32 bytes, though a block has 16


class Envelope:
    """Inside are 16 random bytes, the message's length, the message and the company's id."""

    def __init__(self, config: ChannelConfig) -> None:
        if not re.fullmatch(r"[A-Za-z0-9+/]{43}", config["callback_aes_key"]):
            raise config.wrong("callback_aes_key", "the app's EncodingAESKey, which has 43 characters")
        key = base64.b64decode(config["callback_aes_key"] + "=")
        self._cipher = Cipher(algorithms.AES(key), modes.CBC(key[:16]))
        self._token = config["callback_token"]
        self._corp_id = config["corp_id"].encode()

    def signature(self, timestamp: str, nonce: str, sealed: str) -> str:
        return hashlib.sha1("".join(sorted((self._token, timestamp, nonce, sealed))).encode()).hexdigest()

    def open(self, signature: str, timestamp: str, nonce: str, sealed: str) -> bytes:
        """The signature comes first, so that errors of padding tell a stranger nothing."""
        require_signature(signature, self.signature(timestamp, nonce, sealed))
        decryptor, unpadder = self._cipher.decryptor(), _PADDING.unpadder()
        try:
            padded = decryptor.update(base64.b64decode(sealed)) + decryptor.finalize()
            plain = unpadder.update(padded) + unpadder.finalize()
        except ValueError:
            raise Forged("The message does not decrypt with callback_aes_key.") from None
        end = 20 + int.from_bytes(plain[16:20], "big")
        if plain[end:] != self._corp_id:
            raise Forged("The message is for another corp_id.")
        return plain[20:end]

    def seal(self, message: bytes) -> str:
        encryptor, padder = self._cipher.encryptor(), _PADDING.padder()
        padded = padder.update(os.urandom(16) + len(message).to_bytes(4, "big") + message + self._corp_id)
        return base64.b64encode(encryptor.update(padded + padder.finalize()) + encryptor.finalize()).decode()
