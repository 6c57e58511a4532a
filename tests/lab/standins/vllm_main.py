"""Stands in for vllm.entrypoints.cli.main. With --real, the same tests run against vLLM itself.

Its core is a process of its own. The front goes on answering /health while that is frozen, and exits 0 when it dies.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VALUES = """served-model-name host max-model-len dtype kv-cache-dtype attention-backend runner convert tool-call-parser
reasoning-parser performance-mode gpu-memory-utilization""".split()
NUMBERS = "port max-num-seqs tensor-parallel-size pipeline-parallel-size max-num-batched-tokens".split()
SWITCHES = "enable-auto-tool-choice trust-remote-code disable-uvicorn-access-log".split()
WORDS = "The capital of France is Paris.".split()


def step():
    """One token's work, which the core does."""
    global steps
    with turn:
        core.stdin.write(b"\n")
        core.stdout.readline()
        steps += 1


class Api(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, document):
        body = (document if isinstance(document, str) else json.dumps(document)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/v1/models":
            self.reply(200, {"object": "list", "data": [{"id": args.served_model_name, "max_model_len": context}]})
        elif self.path.startswith("/metrics"):
            self.reply(200, f"vllm:iteration_tokens_total_count {steps}\n")
        else:
            self.reply(200 if self.path in ("/health", "/docs") else 404, "")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body.get("model", args.served_model_name) != args.served_model_name:
            self.reply(404, {"error": {"message": f"The model `{body['model']}` does not exist."}})
        elif self.path == "/v1/embeddings" and args.runner == "pooling":
            texts = body["input"]
            self.reply(200, {"data": [{"index": n, "embedding": [len(text)] * 384} for n, text in enumerate(texts)]})
        elif self.path not in ("/v1/chat/completions", "/invocations") or args.runner == "pooling":
            self.reply(404, {"detail": "Not Found"})
        elif not body["messages"] or (body.get("tools") and not args.tool_call_parser):
            self.reply(400, {"error": {"message": "bad request"}})
        else:
            self.chat(body)

    def chat(self, body):
        count = body["max_tokens"] if body.get("ignore_eos") else len(WORDS)
        pieces = [f"{WORDS[number % len(WORDS)]} " for number in range(count)]
        usage = {"prompt_tokens": 30 + len(str(body["messages"]).split()), "completion_tokens": count}
        if not body.get("stream"):
            step()
            return self.reply(200, {"choices": [{"message": {"content": "".join(pieces)}}], "usage": usage})
        self.send_response(200)
        self.end_headers()
        for piece in pieces:
            step()
            time.sleep(0.002 if (args.max_num_batched_tokens, args.graphs) == (512, "FULL") else 0.015)
            self.event({"choices": [{"delta": {"content": piece}}]})
        self.event({"choices": [{"delta": {}, "finish_reason": "stop"}]})
        self.event({"choices": [], "usage": usage})

    def event(self, document):
        self.wfile.write(f"data: {json.dumps(document)}\n\n".encode())


def fail(cause):
    print(f"(EngineCore pid=1) ValueError: {cause}")
    sys.exit("(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.")


parser = argparse.ArgumentParser("vllm")
parser.add_argument("command", choices=["serve"])
parser.add_argument("model")
for names, options in ((VALUES, {}), (NUMBERS, {"type": int}), (SWITCHES, {"action": "store_true"})):
    for name in names:
        parser.add_argument(f"--{name}", **options)
parser.add_argument("-cc.cudagraph_mode", dest="graphs")
args = parser.parse_args()
print(f"INFO [utils.py:1] non-default args: {vars(args)}", flush=True)
longest = json.loads(Path(args.model, "config.json").read_text())["max_position_embeddings"]
context = longest if args.max_model_len == "auto" else int(args.max_model_len)
if context > longest:
    fail(f"User-specified max_model_len ({context}) is greater than the derived max_model_len")
store = socket.create_server(("0.0.0.0", 0))  # as PyTorch's
core = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
turn = threading.Lock()
steps = 0
threading.Thread(target=ThreadingHTTPServer((args.host, args.port), Api).serve_forever, daemon=True).start()
print("INFO:     Application startup complete.", flush=True)
core.wait()
print("WARNING [core_client.py:702] [shutdown] MPClient: engine core exited unexpectedly; starting cleanup", flush=True)
os._exit(0)
