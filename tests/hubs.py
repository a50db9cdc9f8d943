"""A stand-in for Hugging Face and ModelScope on loopback, which holds one private model."""

import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from tests.loopback import serving

REPO = "tests/tiny"
TOKEN = "hf_aTokenForTests"
COMMIT = "0" * 40


@contextmanager
def hubs(folder, home):
    """Serves `folder` as `REPO`, and yields the variables that send both hubs' clients there.

    Hugging Face's side asks for `TOKEN`, and ModelScope's refuses it.
    """
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    files["large-and-unused.bin"] = b"unused"

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            is_modelscope = url.path.startswith("/api/v1/")
            if is_modelscope == (TOKEN in str(self.headers)):
                return self.send_error(401)
            answer = _modelscope(url, files) if is_modelscope else _hugging_face(url, files)
            if answer is None:
                return self.send_error(404)
            body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            return self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with serving(Hub) as url:
        yield {
            "HF_ENDPOINT": url,
            "HF_HOME": str(home / "hf"),
            "HF_HUB_CACHE": str(home / "hf" / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "MODELSCOPE_ENDPOINT": url,
            "MODELSCOPE_HOME": str(home / "modelscope"),
            "MODELSCOPE_CACHE": str(home / "modelscope" / "cache"),
            "MODELSCOPE_DOWNLOAD_INTRA_CLOUD": "false",  # or it asks which cloud region it is in
        }


def _hugging_face(url, files):
    if url.path.startswith(f"/api/models/{REPO}/tree/"):
        return [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
    if url.path.startswith(f"/api/models/{REPO}"):
        return {"id": REPO, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
    return files.get(url.path.removeprefix(f"/{REPO}/resolve/{COMMIT}/"))


def _modelscope(url, files):
    if url.path == f"/api/v1/models/{REPO}/repo/files":
        listed = [{"Path": name, "Size": len(data)} for name, data in files.items()]
        return {"Code": 200, "Data": {"Files": listed}}
    if url.path == f"/api/v1/models/{REPO}/repo":
        return files.get(parse_qs(url.query)["FilePath"][0])
    return None
