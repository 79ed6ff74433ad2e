"""A text classifier that holds its own tokenizer. This file goes into the package."""

import torch
import transformers


class Sentiment(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.classifier = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, texts: list[str]) -> list[str]:
        """One label for each text: "POSITIVE" or "NEGATIVE". Long texts are cut short."""
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise TypeError("the model takes a list of strings")
        if not texts:
            return []
        tokens = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        logits = self.classifier(
            input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]
        ).logits
        return [self.classifier.config.id2label[best] for best in logits.argmax(dim=1).tolist()]
