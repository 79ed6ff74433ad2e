from collections.abc import Iterator

import torch
import transformers


class GreedyGeneration(torch.nn.Module):
    """A language model with its tokenizer, which adds exactly `length` tokens to each prompt."""

    def __init__(self, name: str, length: int) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.language_model = transformers.AutoModelForCausalLM.from_pretrained(name)
        self.length = length

    def forward(self, prompts: list[str]) -> list[str]:
        """Returns the text that follows each prompt."""
        tokens = self.tokenizer(list(prompts), padding=True, return_tensors="pt")
        generated = self.language_model.generate(
            input_ids=tokens["input_ids"],
            attention_mask=tokens["attention_mask"],
            do_sample=False,
            min_new_tokens=self.length,
            max_new_tokens=self.length,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        return self.tokenizer.batch_decode(generated[:, -self.length :])

    def stream(self, prompt: str) -> Iterator[str]:
        """Yields the same text, a token at a time."""
        tokens, past = self.tokenizer(prompt, return_tensors="pt")["input_ids"], None
        for _ in range(self.length):
            step = self.language_model(input_ids=tokens, past_key_values=past, use_cache=True)
            scores, past = step.logits[:, -1], step.past_key_values
            scores[:, self.tokenizer.eos_token_id] = -torch.inf
            tokens = scores.argmax(1, keepdim=True)
            yield self.tokenizer.decode(tokens[0])
