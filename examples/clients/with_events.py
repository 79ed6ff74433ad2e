import sys

import httpx
from httpx_sse import connect_sse

url = f"http://{sys.argv[1]}/v2/models/recite/generate_stream"
with connect_sse(httpx.Client(), "POST", url, json={"prompt": "one by one"}) as source:
    for event in source.iter_sse():
        print(event.json()["text_output"], end="", flush=True)
