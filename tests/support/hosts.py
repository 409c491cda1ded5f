"""Azure, Vertex AI, OpenRouter and Ollama on loopback, and the servers that give them tokens."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.provider import Provider, Raw

# A host's path, and that of the same protocol at its maker.
_PATHS = {
    r"/openai(/v1|/deployments/[^/]+)?(/chat/completions|/embeddings|/responses)": r"/v1\2",
    r"/api(/v1/.*)": r"\1",
    r"/v1(beta1)?/.*publishers/anthropic/models/.+:rawPredict": "/v1/messages",
    r"/v1(beta1)?/.*(?:publishers/\w+/models|endpoints)/(.+):predict": (
        r"/v1/models/\2:batchEmbedContents"
    ),
    r"/v1(beta1)?/.*(?:publishers/\w+/models|endpoints)/(.+)": r"/v1/models/\2",
}


class Host(Provider):
    """The scripted provider, at the paths of the companies that host others' models."""

    def answer(self, path, headers, payload):
        route = path.partition("?")[0]
        known = (
            m.expand(own) for shape, own in _PATHS.items() if (m := re.fullmatch(shape, route))
        )
        call, reply = super().answer(next(known, route), headers, payload)
        if call:
            call.path = path
        return call, reply


class TokenServer:
    """Grants made-up tokens, as Google's OAuth server and an Azure App Service do."""

    def __init__(self):
        self.granted = []
        self.asked = 0
        self.lifetime = 3600
        # A `Raw` to answer with instead, and an event to wait for first.
        self.refusal = self.gate = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.tokens = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def azure_env(self):
        return {
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": self.url,
            "IDENTITY_HEADER": "made-up",
        }

    def google_env(self, folder):
        from cryptography.hazmat.primitives import serialization as form
        from cryptography.hazmat.primitives.asymmetric import rsa

        key = rsa.generate_private_key(65537, 1024)
        pem = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
        account = {
            "type": "service_account",
            "project_id": "from-the-file",
            "private_key": pem.decode(),
            "client_email": "gate@example.invalid",
            "token_uri": self.url,
        }
        (path := folder / "account.json").write_text(json.dumps(account))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "GOOGLE_CLOUD_QUOTA_PROJECT": "billed"}

    def grant(self):
        self.asked += 1
        if self.gate:
            self.gate.wait(30)
        if self.refusal:
            return self.refusal
        self.granted.append(token := f"granted-{len(self.granted)}-Zq81Lm0Xw7")
        expiry = {"expires_in": self.lifetime, "expires_on": int(time.time()) + self.lifetime}
        return Raw({"access_token": token, "token_type": "Bearer", **expiry})

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.tokens.grant()
        body = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *args):
        pass
