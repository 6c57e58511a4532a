"""The official clients, as a server's users have them."""

QUESTION = "What is the capital of France?"


def answers(url, model, key):
    """What the OpenAI and the Anthropic client get from the server at this base URL."""
    import anthropic
    import openai

    asked = {"model": model, "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 100}
    plain = {"temperature": 0}
    chat = openai.OpenAI(base_url=url, api_key=key).chat.completions.create(**asked, extra_body=plain)
    message = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key=key).messages.create(
        **asked, extra_body=plain
    )
    return {"OpenAI": chat.choices[0].message.content, "Anthropic": message.content[-1].text}


def status_with_no_key(url, model):
    import openai

    asked = {"model": model, "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 1}
    return openai.DefaultHttpxClient().post(f"{url}/chat/completions", json=asked).status_code
