"""Asks a server one question through the openai client, whole and streamed, and prints the replies as JSON.

Usage: client.py URL QUESTION
"""

import json
import sys

from openai import OpenAI

url, question = sys.argv[1:]
client = OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0, timeout=120)
model = client.models.list().data[0].id
request = {"model": model, "messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 40}
whole = client.chat.completions.create(**request).choices[0].message.content
pieces = [chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**request, stream=True)]
json.dump({"model": model, "whole": whole, "pieces": pieces}, sys.stdout)
