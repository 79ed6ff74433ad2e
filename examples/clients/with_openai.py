import sys

from openai import OpenAI

client = OpenAI(base_url=f"http://{sys.argv[1]}/v1", api_key="the token, if the server has one")
result = client.embeddings.create(model="letters", input=["a quiet sea"])
print(result.data[0].embedding, result.usage.total_tokens)
