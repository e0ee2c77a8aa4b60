"""Loopback stand-ins for the chat platforms, written from their makers' documentation.

Each refuses what its platform would, and keeps what it accepts in `messages` as (recipient, text, request body).
"""

import base64
import hashlib
import hmac
import json
import re
import time
from urllib.parse import parse_qsl, urlsplit

from slack_sdk.models.blocks import Block
from standardwebhooks import Webhook

from tests.channels.rig import WEBHOOK_SECRET
from tests.support.scripted_server import Reply, ScriptedServer

KEY = "693a91f6-7aaa-4bc4-97a0-0ec2sifa5aaa"
SECRET = "SEC-not-a-real-secret"
# From the sample code that WeCom publishes with its cipher.
WECOM_CORP = "wx5823bf96d3bd56c7"
WECOM_CALLBACK = {"callback_token": "QDG6eK", "callback_aes_key": "jWmYm7qr5nMoAUwZRjGtBxmz3KA1tkAj3ykkR6q2B2C"}
DINGTALK_CALLBACK = {"card_template": "t.schema", "callback_route": "route", "callback_secret": "card-secret"}


def sha256_base64(key, text):
    return base64.b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


class Platform(ScriptedServer):
    def __init__(self):
        super().__init__(default=self._route)
        self.messages = []
        self.tokens_issued = 0

    @property
    def token(self):
        return f"access-token-{self.tokens_issued}"

    def issue_token(self):
        self.tokens_issued += 1
        return self.token

    def _route(self, request):
        url = urlsplit(request.path)
        return self.answer(url.path, dict(parse_qsl(url.query)), request)


class WeCom(Platform):
    def group(self):
        return {"type": "wecom_group", "url": f"{self.url}/cgi-bin/webhook/send?key={KEY}"}

    def app(self):
        return {"type": "wecom", "base_url": self.url, "corp_id": WECOM_CORP, "agent_id": 1000002, "secret": SECRET}

    def answer(self, path, query, request):
        if path == "/cgi-bin/gettoken":
            if (request.method, query) != ("GET", {"corpid": WECOM_CORP, "corpsecret": SECRET}):
                return {"errcode": 40001, "errmsg": f"invalid credential {query['corpsecret']}"}
            return {"errcode": 0, "errmsg": "ok", "access_token": self.issue_token(), "expires_in": 7200}
        body = request.json
        if path == "/cgi-bin/webhook/send":
            if query != {"key": KEY}:
                return {"errcode": 93000, "errmsg": "invalid webhook url"}
        elif query != {"access_token": self.token}:
            return {"errcode": 42001, "errmsg": "access_token expired"}
        elif body["touser"] not in ("Ann", "Bob"):
            return {"errcode": 0, "errmsg": "ok", "invaliduser": body["touser"].lower()}
        else:
            assert (path, body["agentid"]) == ("/cgi-bin/message/send", 1000002)
        if body["msgtype"] == "template_card":
            card = body["template_card"]
            assert card["card_type"] == "button_interaction" and re.fullmatch(r"[\w@-]{1,128}", card["task_id"])
            assert all(len(button["key"].encode()) <= 1024 for button in card["button_list"])
            text = card["main_title"]["title"]
        elif len((text := body["text"]["content"]).encode()) > 2048:
            return {"errcode": 40058, "errmsg": "text.content exceed max length 2048"}
        self.messages.append((body.get("touser"), text, body))
        return {"errcode": 0, "errmsg": "ok"}


class DingTalk(Platform):
    def group(self):
        return {"type": "dingtalk_group", "url": f"{self.url}/robot/send?access_token={KEY}", "secret": SECRET}

    def app(self):
        return {"type": "dingtalk", "base_url": self.url, "client_id": "dingapp", "secret": SECRET}

    def answer(self, path, query, request):
        body = request.json
        if path == "/robot/send":
            is_signed = query["sign"] == sha256_base64(SECRET, f"{query['timestamp']}\n{SECRET}")
            is_fresh = abs(int(query["timestamp"]) / 1000 - time.time()) < 3600
            if not (query["access_token"] == KEY and is_signed and is_fresh):
                return {"errcode": 310000, "errmsg": "sign not match"}
            assert len(request.body) <= 20000
            self.messages.append((None, body["text"]["content"], body))
            return {"errcode": 0, "errmsg": "ok"}
        if path == "/v1.0/oauth2/accessToken":
            if body != {"appKey": "dingapp", "appSecret": SECRET}:
                return Reply({"code": "invalidClientIdOrSecret", "message": "invalid"}, 400)
            return {"accessToken": self.issue_token(), "expireIn": 7200}
        if request.headers["x-acs-dingtalk-access-token"] != self.token:
            return Reply({"code": "InvalidAuthentication", "message": "invalid access_token"}, 400)
        if path == "/v1.0/card/instances/createAndDeliver":
            values = body["cardData"]["cardParamMap"]
            assert len(body["outTrackId"]) <= 100 and all(len(value.encode()) <= 1024 for value in values.values())
            self.messages.append((body["openSpaceId"].removeprefix("dtv1.card//IM_ROBOT."), values["text"], body))
            return {"success": True, "result": {"deliverResults": [{"spaceType": "IM_ROBOT", "success": True}]}}
        assert (path, body["msgKey"], body["robotCode"]) == (
            "/v1.0/robot/oToMessages/batchSend",
            "sampleText",
            "dingapp",
        )
        (member,) = body["userIds"]
        if not member.startswith("d-"):
            return {"processQueryKey": "k", "invalidStaffIdList": [member], "flowControlledStaffIdList": []}
        self.messages.append((member, json.loads(body["msgParam"])["content"], body))
        return {"processQueryKey": "k", "invalidStaffIdList": [], "flowControlledStaffIdList": []}


class Feishu(Platform):
    def group(self):
        return {"type": "feishu_group", "url": f"{self.url}/open-apis/bot/v2/hook/{KEY}", "secret": SECRET}

    def app(self):
        return {"type": "feishu", "base_url": self.url, "app_id": "cli_app", "secret": SECRET}

    def answer(self, path, query, request):
        body = request.json
        if len(request.body) > 20000:
            return {"code": 9499, "msg": "Bad Request"}
        if path == "/open-apis/auth/v3/tenant_access_token/internal":
            if body != {"app_id": "cli_app", "app_secret": SECRET}:
                return {"code": 10014, "msg": "app secret invalid"}
            return {"code": 0, "msg": "ok", "tenant_access_token": self.issue_token(), "expire": 7200}
        if path == f"/open-apis/bot/v2/hook/{KEY}":
            is_fresh = abs(int(body["timestamp"]) - time.time()) < 3600
            if not is_fresh or body["sign"] != sha256_base64(f"{body['timestamp']}\n{SECRET}", ""):
                return {"code": 19021, "msg": "sign match fail or timestamp is not within one hour from current time"}
            post = body["content"]["post"]["zh_cn"]
        elif request.headers["authorization"] != f"Bearer {self.token}":
            return Reply({"code": 99991663, "msg": "Invalid access token for authorization"}, 400)
        elif query != {"receive_id_type": "open_id"}:
            return Reply({"code": 230013, "msg": "Bot has NO availability to this user."}, 400)
        else:
            assert path == "/open-apis/im/v1/messages" and len(body["uuid"]) <= 50
            post = json.loads(body["content"])["zh_cn"]
        parts = [part.get("href", part["text"]) for paragraph in post["content"] for part in paragraph]
        self.messages.append((body.get("receive_id"), "\n".join([post["title"], *parts]), body))
        return {"code": 0, "msg": "success", "data": {}}


class Slack(Platform):
    def group(self):
        return {"type": "slack_group", "url": f"{self.url}/services/T0/B0/{KEY}"}

    def app(self):
        return {"type": "slack", "base_url": self.url, "token": SECRET}

    def answer(self, path, query, request):
        body = request.json
        for block in Block.parse_all(body["blocks"]):
            block.validate_json()  # Slack's own limits
        is_api = path == "/api/chat.postMessage"
        if is_api and request.headers["authorization"] != f"Bearer {SECRET}":
            return {"ok": False, "error": "invalid_auth"}
        if is_api and body["channel"] not in ("UANN", "UBOB"):
            return {"ok": False, "error": "channel_not_found"}
        if not is_api and not path.endswith(KEY):
            return Reply(b"no_service", 404)
        *plain, link = (block["text"] for block in body["blocks"])
        assert all(text["type"] == "plain_text" for text in plain) and body["unfurl_links"] is False
        lines = [*(text["text"] for text in plain), re.fullmatch(r"<([^|]+)\|[^>]+>", link["text"])[1]]
        self.messages.append((body.get("channel"), "\n".join(lines), body))
        return {"ok": True} if is_api else Reply(b"ok")


class InHouse(Platform):
    def app(self):
        return {"type": "webhook", "url": f"{self.url}/hook", "secret": WEBHOOK_SECRET}

    def answer(self, path, query, request):
        event = Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers))
        self.messages.append((event["data"]["person"], event["data"]["text"], event))
        return Reply(b"", 204)
