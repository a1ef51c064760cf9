"""An OAuth authorization server on loopback, whose one user consents to everything."""

import json
import secrets
import threading
import time
from base64 import b64decode, urlsafe_b64encode
from collections import Counter
from hashlib import sha256
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.loopback import LoopbackServer, QuietHandler

CLIENT_SECRET = "the-robots-secret"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.keys = {"first": new_key()}
        self.client_key = new_key()
        self.hits = Counter()
        """Requests by path, and token requests by grant type."""
        self.refresh_tokens = {}
        self.lifetime = 3600
        self.down = self.declines = False
        self.pkce_methods = ["S256"]
        self.keys_may_go = threading.Event()
        self.keys_may_go.set()
        self._codes = {}

    def __exit__(self, *error):
        self.keys_may_go.set()
        super().__exit__(*error)

    def token(self, audience, *, kid=None, key=None, **claims):
        """Signed with the newest key. A claim given as None is left out."""
        kid = kid or list(self.keys)[-1]
        claims = {"iss": self.url, "aud": audience, "sub": "ada", "exp": time.time() + self.lifetime, **claims}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or self.keys[kid], "ES256", {"kid": kid})

    def answer(self, path, given):
        """A status and a document, or 302 and where to go."""
        self.hits[path] += 1
        if self.down:
            return 500, {}
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in _ENDPOINTS}
            offers = {"response_types_supported": ["code"], "code_challenge_methods_supported": self.pkce_methods}
            return 200, {"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints, **offers}
        if path == "/keys":
            assert self.keys_may_go.wait(20)
            as_jwk = jwt.algorithms.ECAlgorithm.to_jwk
            return 200, {"keys": [{**as_jwk(key.public_key(), True), "kid": kid} for kid, key in self.keys.items()]}
        if path == "/registration":
            return 201, {**given, "client_id": "registered", "token_endpoint_auth_method": "none"}
        if path == "/authorization":
            self._codes[code := secrets.token_hex(8)] = given
            outcome = {"error": "access_denied"} if self.declines else {"code": code}
            return 302, f"{given['redirect_uri']}?{urlencode({**outcome, 'state': given['state']})}"
        if path == "/revocation":
            self.refresh_tokens.pop(given["token"], None)
            return 200, {}
        return self._grant(given) if path == "/token" else (404, {})

    def _grant(self, given):
        self.hits[kind := given["grant_type"]] += 1
        if kind == "client_credentials":
            if "client_assertion" in given:
                jwt.decode(given["client_assertion"], self.client_key.public_key(), ["ES256"], audience=self.url)
            elif given.get("client_secret") != CLIENT_SECRET:
                return 401, {"error": "invalid_client"}
            grant, user = given, "robot"
        elif kind == "refresh_token":
            grant, user = self.refresh_tokens.pop(given["refresh_token"], None), "ada"
        else:
            grant, user = self._codes.pop(given["code"]), "ada"
            proof = urlsafe_b64encode(sha256(given["code_verifier"].encode()).digest()).decode().rstrip("=")
            assert proof == grant["code_challenge"]
        if grant is None:
            return 400, {"error": "invalid_grant"}
        access = self.token(grant["resource"], sub=user, scope=grant.get("scope"))
        tokens = {"access_token": access, "token_type": "Bearer", "expires_in": 3600}
        if user == "ada":
            self.refresh_tokens[tokens.setdefault("refresh_token", secrets.token_hex(8))] = grant
        return 200, tokens


_ENDPOINTS = ("authorization", "token", "registration", "revocation")


class _Handler(QuietHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        given = json.loads(body) if body.startswith("{") else dict(parse_qsl(body or url.query))
        if basic := self.headers.get("Authorization", "").removeprefix("Basic "):
            given["client_id"], given["client_secret"] = b64decode(basic).decode().split(":")
        status, answer = self.server.answer(url.path, given)
        self.send_response(status)
        self.send_header(*(("Location", answer) if status == 302 else ("Content-Type", "application/json")))
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET
