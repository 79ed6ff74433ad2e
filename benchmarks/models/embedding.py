import torch
import transformers


class SentenceEmbedding(torch.nn.Module):
    """A text encoder with its tokenizer, mean pooling and normalising."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.encoder = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)

    def forward(self, texts: list[str]) -> torch.Tensor:
        """Returns a unit vector for each text."""
        tokens = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        states = self.encoder(
            input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]
        ).last_hidden_state
        mask = tokens["attention_mask"].unsqueeze(2)
        return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1))
