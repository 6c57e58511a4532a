"""The outside world under its real names: Ubuntu's and NVIDIA's repositories, GitHub, the hubs, wheel indexes."""

import functools
import hashlib
import json
import os
import re
import subprocess
import threading

from . import content, images, llama, packages, systems
from .content import MIB, Blob, Bytes
from .servers import Fault, Reply, Server
from .system import sh

NAMES = (
    """archive.ubuntu.com mirrors.tuna.tsinghua.edu.cn developer.download.nvidia.com developer.download.nvidia.cn
github.com codeload.github.com ghproxy.test hf-mirror.com huggingface.co cas-bridge.xethub.hf.co modelscope.cn
www.paddlepaddle.org.cn wheels.test""".split()
    + [systems.SERVER]
)
CDN = "cas-bridge.xethub.hf.co"
MODEL = "neroued/Qwen3.8-27B-nvfp4-NInfer"
FILE = "qwen3_8_27b_nvfp4.ninfer"
REVISION = "a107ba1b5b0609d9ca90d5ed61439f5f5cc7d64d"
GSQ = "WaveCut/Qwen3.8-27B-GSQ-RCO-IQ3_S-NInfer-v3", "Qwen3.8-27B-GSQ-RCO-IQ3_S-ninfer-v3.ninfer"
OCR = "PaddlePaddle/PaddleOCR-VL-1.5"
PAGE = 3


@functools.lru_cache(maxsize=8)
def on_disk(path):
    return Bytes(path.read_bytes())


def as_json(document, **headers):
    return Reply(200, Bytes(json.dumps(document).encode()), headers)


def static(root, path):
    return Reply(200, on_disk(root / path), ranges=True) if (root / path).is_file() else Reply(404)


class World:
    def __init__(self, address, folder):
        self.address = address
        self.lock = threading.Lock()
        self.wheels = content.wheels()
        self.github, self.nvidia = content.github(), packages.nvidia()
        self.archives, self.faults, self.gguf = {}, [], {}
        self.reset()
        keys = packages.keys()
        sh(
            *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=lab".split(),
            *["-CA", keys / "ca.crt", "-CAkey", keys / "ca.key", "-addext", "basicConstraints=CA:FALSE"],
            *["-addext", "subjectAltName=" + ",".join([f"DNS:{name}" for name in NAMES] + [f"IP:{address}"])],
            *["-keyout", folder / "server.pem", "-out", folder / "server.pem"],
        )
        self.servers = [Server(self, 80), Server(self, 3128), Server(self, 443, folder / "server.pem")]

    def close(self):
        self.behave()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def reset(self):
        self.behave()
        self.requests, self.proxied = [], []
        self.has_real_debian = False
        self.repos, self.gated, self.blobs = {}, {}, {}
        self.unlicensed = set()  # gated repositories that are listed with no hashes, and whose files get a bare 403
        self.model = Blob(32 * MIB)
        self.publish(MODEL, {FILE: self.model}, REVISION)
        self.publish(MODEL, {FILE: Blob(31 * MIB, seed=1)})  # main has moved on
        self.publish(GSQ[0], {GSQ[1]: Blob(3 * MIB, seed=2)})
        small = {
            name: Bytes(name.encode()) for name in ["config.json", "README.md", "code/模型 a.py", "tokenizer.json"]
        }
        self.publish(OCR, {**small, "empty.txt": Bytes(b""), "model.safetensors": Blob(8 * MIB, seed=3)})
        self.publish(llama.REPO, self.gguf)

    def add_llama(self):
        """Serve the real llama.cpp and the real model too. The first time, that takes a download and a conversion."""
        self.llama = llama.source()
        self.gguf.update(self.gguf or llama.models())

    def resize(self, size):
        """Make the runbook's model this big."""
        self.model = self.repos[MODEL][REVISION][FILE] = Blob(size)

    def publish(self, repo, files, commit=None):
        """Make a commit in a hub repository, and move main to it."""
        history = self.repos.setdefault(repo, {})
        commit = commit or hashlib.sha1(f"{repo}{len(history)}".encode()).hexdigest()
        history[commit] = files
        return commit

    def misbehave(self, where, **how):
        self.faults.append(fault := Fault(where, **how))
        return fault

    def behave(self):
        """End every fault, and let held answers go on."""
        faults, self.faults = self.faults, []
        for fault in faults:
            fault.release()

    def fault_for(self, url):
        with self.lock:
            for fault in self.faults:
                if fault.where in url and fault.hits < fault.times:
                    if fault.skip:
                        fault.skip -= 1
                        continue
                    fault.hits += 1
                    return fault
        return Fault("")

    def seen(self, where):
        return [request for request in list(self.requests) if where in request.url]

    def sent(self, where=CDN):
        return sum(request.sent for request in self.seen(where))

    def answer(self, request):
        url = request.url.removeprefix("ghproxy.test/https://")
        for pattern, site in [
            (r"(?:archive.ubuntu.com|mirrors.tuna.tsinghua.edu.cn)/ubuntu(?:-(\w+))?/(.*)", self.ubuntu),
            (rf"(?:{systems.SERVER}|mirrors.tuna.tsinghua.edu.cn)/(debian|debian-security)/(.*)", self.debian),
            (r"developer.download.nvidia.(?:com|cn)/compute/cuda/repos/(\w+)/x86_64/(.*)", self.cuda),
            (r"(?i)github.com/nvidia/cutlass/archive/refs/tags/v4.4.2.tar.gz", self.archive),
            (r"(?i)codeload.github.com/nvidia/cutlass/tar.gz/refs/tags/v4.4.2", self.codeload),
            (r"github.com/astral-sh/python-build-standalone/releases/download/\d+/cpython-(3\.\d+).*", self.python),
            (r"github.com(/.*)", self.git),
            (r"www.paddlepaddle.org.cn/packages/(\w+/\w+)/([^/]+)/?", self.index),
            (r"wheels.test/(\w+)/([^/]+)/?", self.index),
            (rf"{CDN}/(\w+)", self.cdn),
            (r"modelscope.cn/api/v1/models/([^/]+/[^/]+)/repo/files", self.modelscope_files),
            (r"modelscope.cn/models/([^/]+/[^/]+)/resolve/([^/]+)/(.*)", self.modelscope_file),
            (r"[^/]+/api/models/([^/]+/[^/]+)/tree/([^/]+)", self.tree),
            (r"[^/]+/([^/]+/[^/]+)/resolve/([^/]+)/(.*)", self.resolve),
        ]:
            if match := re.fullmatch(pattern, url):
                return site(request, *match.groups())
        return Reply(404)

    def ubuntu(self, request, suite, path):
        if suite not in self.archives:
            self.archives[suite] = packages.ubuntu(suite or "trixie")
        return static(self.archives[suite], path)

    def debian(self, request, archive, path):
        if self.has_real_debian:
            return systems.from_real_archive(archive, path)
        suite = path.removeprefix("dists/").partition("/")[0]
        if ("debian", suite) not in self.archives:
            self.archives["debian", suite] = systems.debian(suite)
        return static(self.archives["debian", suite], path)

    def cuda(self, request, system_folder, path):
        if path == packages.KEYRING and system_folder not in packages.NVIDIA_PATH:
            return Reply(200, on_disk(systems.keyring(system_folder)))
        return static(self.nvidia, path)

    def archive(self, request):
        if request.url.startswith("ghproxy.test"):
            return self.codeload(request)
        return Reply(302, headers={"Location": "https://codeload.github.com/NVIDIA/cutlass/tar.gz/refs/tags/v4.4.2"})

    def codeload(self, request):
        return Reply(200, on_disk(self.github / "cutlass.tar.gz"))

    def python(self, request, version):
        return Reply(200, on_disk(images.python(version)), ranges=True)

    def git(self, request, path):
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.llama if path.startswith(f"/{llama.SOURCE}") else self.github),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": "&".join(f"{key}={value}" for key, value in request.query.items()),
            "REQUEST_METHOD": "POST" if request.body else "GET",
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=request.body, env=environment, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(int(headers.pop("Status", "200")[:3]), Bytes(body), headers)

    def index(self, request, index, name):
        files = self.wheels.get(index, {})
        if name in files:
            return Reply(200, files[name], ranges=True)
        start = name.replace("-", "_") + "-"
        links = [f'<a href="../{file}">{file}</a>' for file in files if file.lower().startswith(start)]
        return Reply(200 if links else 404, Bytes("".join(links).encode()), {"Content-Type": "text/html"})

    def checkout(self, request, repo, revision):
        """(commit, None), or (None, the hub's refusal)."""
        history = self.repos.get(repo)
        commit = list(history)[-1] if history and revision == "main" else revision
        if not history:
            status, code = 401, "RepoNotFound"
        elif repo in self.gated and request.headers.get("Authorization") != f"Bearer {self.gated[repo]}":
            status, code = 401, "GatedRepo"
        elif commit not in history:
            status, code = 404, "RevisionNotFound"
        else:
            return commit, None
        return None, Reply(status, headers={"X-Error-Code": code})

    def tree(self, request, repo, revision):
        commit, refusal = self.checkout(request, repo, revision)
        if refusal:
            return refusal
        entries = [{"type": "directory", "path": "code", "size": 0, "oid": "0" * 40}]
        for path, blob in self.repos[repo][commit].items():
            entry = {"type": "file", "path": path, "size": blob.size, "oid": "1" * 40}
            if isinstance(blob, Bytes):
                entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (blob.size, blob.data)).hexdigest()
            else:
                entry["lfs"] = {"oid": "*" * 64 if repo in self.unlicensed else blob.sha256, "size": blob.size}
            entries.append(entry)
        at = int(request.query.get("cursor", 0))
        following = f"https://huggingface.co/api/models/{repo}/tree/{revision}?recursive=true&cursor={at + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if at + PAGE < len(entries) else {}
        return as_json(entries[at : at + PAGE], **link)

    def resolve(self, request, repo, revision, path):
        commit, refusal = self.checkout(request, repo, revision)
        if refusal:
            return refusal
        if repo in self.unlicensed:
            return Reply(403)
        blob = self.repos[repo][commit].get(path)
        if blob is None:
            return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        # A caching proxy of the hub, here any endpoint named by address, never redirects,
        # and names the commit only to HEAD.
        if request.url.startswith(self.address):
            return Reply(200, blob, {"X-Repo-Commit": commit} if request.method == "HEAD" else {}, ranges=True)
        if isinstance(blob, Bytes):
            return Reply(200, blob, {"X-Repo-Commit": commit}, ranges=True)
        return self.signed(
            blob, {"X-Repo-Commit": commit, "X-Linked-Size": blob.size, "X-Linked-Etag": f'"{blob.sha256}"'}
        )

    def signed(self, blob, headers, query="X-Amz-Expires=3600"):
        self.blobs[blob.sha256] = blob
        return Reply(302, headers={"Location": f"https://{CDN}/{blob.sha256}?{query}", **headers})

    def cdn(self, request, name):
        """ModelScope's sends a slice with 200 (modelscope/modelscope_hub#50)."""
        status = 200 if "auth_key" in request.query else 206
        return Reply(200, self.blobs[name], {"ETag": '"not-the-sha256"'}, ranges=True, slice_status=status)

    def modelscope_files(self, request, repo):
        if repo not in self.repos or request.query["Revision"] != "master":
            return Reply(404)
        commit, files = list(self.repos[repo].items())[-1]
        listing = [
            {"Type": "blob", "Path": path, "Size": blob.size, "Sha256": blob.sha256, "Revision": commit[::-1]}
            for path, blob in files.items()
        ]
        return as_json({"Code": 200, "Data": {"Files": [{"Type": "tree", "Path": "code"}, *listing]}})

    def modelscope_file(self, request, repo, revision, path):
        history = self.repos.get(repo, {})
        files = list(history.values())[-1] if history and revision == "master" else history.get(revision[::-1], {})
        return self.signed(files[path], {}, "auth_key=1") if path in files else Reply(404)
