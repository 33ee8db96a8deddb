"""Serves all-MiniLM-L6-v2 in OpenAI's format for embeddings.

Usage: embeddings_server.py PORT FOLDER, where FOLDER has the model. It prints how many texts each request has.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
import onnxruntime
import tokenizers

port, folder = int(sys.argv[1]), sys.argv[2]
tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
model = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx", options)


def embed(text):
    ids = numpy.array([tokenizer.encode(text, padding=None).ids], dtype=numpy.int64)
    inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
    return model.run(None, inputs)[0][0].mean(axis=0).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        data = [{"object": "embedding", "index": index, "embedding": embed(text)} for index, text in enumerate(texts)]
        body = json.dumps({"object": "list", "data": data}).encode()
        print(f"embedded {len(texts)}", flush=True)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
