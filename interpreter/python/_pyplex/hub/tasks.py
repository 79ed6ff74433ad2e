"""A callable for each task. Each takes a list of texts or images, and gives a row for each.

The parameters' names are the served model's inputs, and `hints` describes its outputs.
"""

from __future__ import annotations

import base64
import contextlib
import io
import math
from typing import Any, NamedTuple

import pyplex
import torch

from ..signatures import Hints
from . import library

_BATCH_ROWS = 32
_IMAGE_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")


class Source(NamedTuple):
    name: str
    folder: str
    trust_remote_code: bool

    def open(self, loader: Any, **options: Any) -> Any:
        return loader(self.folder, trust_remote_code=self.trust_remote_code, **options)

    def pipeline(self, task: str) -> Any:
        return library("transformers", self.name).pipeline(
            task, self.folder, device="cpu", trust_remote_code=self.trust_remote_code
        )


def _rows(value: Any, name: str, kind: type = str) -> list[Any]:
    rows = [value] if isinstance(value, kind) else value
    if not isinstance(rows, (list, tuple)) or not all(isinstance(row, kind) for row in rows):
        raise pyplex.InputError(f"'{name}' must be a list of {kind.__name__}")
    if not rows:
        raise pyplex.InputError(f"'{name}' is empty")
    return list(rows)


def _check_positive(value: int, name: str) -> None:
    if value < 1:
        raise pyplex.InputError(f"'{name}' must be 1 or more, not {value}")


class Embedder:
    def __init__(self, source: Source) -> None:
        loader = library("sentence_transformers", source.name).SentenceTransformer
        self.model = source.open(loader, device="cpu").eval()
        width = self([""])["embedding"].shape[1]
        self.hints = Hints([("embedding", "float32", [-1, width])], _BATCH_ROWS)

    def __call__(
        self, text: list[str], prompt_name: str | None = None, normalize: bool = False
    ) -> dict[str, Any]:
        if prompt_name is not None and prompt_name not in self.model.prompts:
            known = ", ".join(self.model.prompts) or "none"
            raise pyplex.InputError(f"there is no prompt '{prompt_name}'. The model's: {known}")
        embedding = self.model.encode(
            _rows(text, "text"),
            prompt_name=prompt_name,
            normalize_embeddings=normalize,
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return {"embedding": embedding.float().cpu()}

    def count_tokens(self, text: list[str]) -> list[int]:
        """Those that the model reads, since it cuts a long text short."""
        tokens = self.model.tokenizer(text, truncation=True, max_length=self.model.max_seq_length)
        return [len(ids) for ids in tokens["input_ids"]]


class Reranker:
    """It takes a query for each document, so that calls with different queries can be joined."""

    def __init__(self, source: Source) -> None:
        loader = library("sentence_transformers", source.name).CrossEncoder
        self.model = source.open(loader, device="cpu")
        classes = self([""], [""])["score"].shape[1:]
        self.hints = Hints([("score", "float32", [-1, *classes])], _BATCH_ROWS)

    def __call__(self, query: list[str], documents: list[str]) -> dict[str, Any]:
        queries, documents = _rows(query, "query"), _rows(documents, "documents")
        if len(queries) not in (1, len(documents)):
            raise pyplex.InputError(
                f"there are {len(queries)} queries for {len(documents)} documents. "
                "Send one query, or one for each document"
            )
        pairs = list(zip(queries * (len(documents) // len(queries)), documents, strict=True))
        scores = self.model.predict(pairs, convert_to_tensor=True, show_progress_bar=False)
        return {"score": scores.float().cpu()}


class _Classifier:
    hints = Hints([("label", "text", [-1, -1]), ("score", "float32", [-1, -1])], _BATCH_ROWS)

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        self.model = pipeline.model

    def _classify(self, rows: list[Any], top_k: int, **options: Any) -> dict[str, Any]:
        _check_positive(top_k, "top_k")
        self._pipeline.device = self.model.device  # a placement may have moved the model
        results = self._pipeline(rows, top_k=top_k, **options)
        return {
            "label": [[each["label"] for each in row] for row in results],
            "score": torch.tensor(
                [[each["score"] for each in row] for row in results], dtype=torch.float32
            ),
        }


class TextClassifier(_Classifier):
    def __init__(self, source: Source) -> None:
        super().__init__(source.pipeline("text-classification"))
        pad = self._pipeline.tokenizer.pad_token_id
        can_pad = pad is not None and getattr(self.model.config, "pad_token_id", None) is not None
        self._batch_size = _BATCH_ROWS if can_pad else 1

    def __call__(self, text: list[str], top_k: int = 1) -> dict[str, Any]:
        rows = _rows(text, "text")
        return self._classify(rows, top_k, truncation=True, batch_size=self._batch_size)


class ImageClassifier(_Classifier):
    def __init__(self, source: Source) -> None:
        library("PIL", source.name)
        super().__init__(source.pipeline("image-classification"))

    def __call__(self, image: list[bytes], top_k: int = 5) -> dict[str, Any]:
        images = [_decode(data) for data in _rows(image, "image", bytes)]
        return self._classify(images, top_k, batch_size=_BATCH_ROWS)


def _decode(data: bytes) -> Any:
    """JSON can carry an image only as base64. No image's own bytes are valid base64."""
    from PIL import Image

    with contextlib.suppress(ValueError):
        data = base64.b64decode(b"".join(data.split()), validate=True)
    try:
        image = Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)
        image.load()
    except Image.UnidentifiedImageError:
        raise pyplex.InputError(f"an image is none of {', '.join(_IMAGE_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise pyplex.InputError(f"an image cannot be decoded: {error}") from None
    return image


class Generator:
    """It runs one prompt at a time: padding would change some models' text."""

    hints = Hints([("text", "text", [-1])], 0, {"prompt": ["Hello"], "max_new_tokens": 2})

    def __init__(self, source: Source, is_encoder_decoder: bool) -> None:
        self._transformers = library("transformers", source.name)
        kind = "Seq2SeqLM" if is_encoder_decoder else "CausalLM"
        auto_model = getattr(self._transformers, f"AutoModelFor{kind}")
        self.model = source.open(auto_model.from_pretrained)
        self._tokenizer = source.open(self._transformers.AutoTokenizer.from_pretrained)

    def __call__(
        self,
        prompt: list[str],
        max_new_tokens: int = 64,
        temperature: float | None = None,
        top_p: float | None = None,
        chat: bool = False,
    ) -> dict[str, Any]:
        _check_positive(max_new_tokens, "max_new_tokens")
        options: dict[str, Any] = {}
        if top_p is not None:
            if not 0 < top_p <= 1:
                raise pyplex.InputError(f"'top_p' must be above 0 and at most 1, not {top_p}")
            options |= {"do_sample": True, "top_p": top_p}
        if temperature == 0:
            options = {"do_sample": False}
        elif temperature is not None:
            if not 1e-5 <= temperature < math.inf:
                raise pyplex.InputError(f"'temperature' must be 0, or 1e-5 up, not {temperature}")
            options |= {"do_sample": True, "temperature": float(temperature)}
        prompts = [self._encode(text, chat) for text in _rows(prompt, "prompt")]
        return {"text": [self._generate(each, max_new_tokens, options) for each in prompts]}

    def _encode(self, text: str, chat: bool) -> Any:
        if not chat:
            return self._tokenizer(text, return_tensors="pt")["input_ids"]
        if not self._tokenizer.chat_template:
            raise pyplex.InputError("'chat' needs a model that has a chat template")
        return self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            add_generation_prompt=True,
            return_dict=True,
            return_tensors="pt",
        )["input_ids"]

    def _generate(self, tokens: Any, max_new_tokens: int, options: dict[str, Any]) -> str:
        config, length = self.model.config, tokens.shape[1]
        limit = getattr(config, "max_position_embeddings", None) or math.inf
        if not 0 < length < limit:
            raise pyplex.InputError(f"a prompt has {length} tokens: it needs from 1 to {limit - 1}")
        start = 1 if config.is_encoder_decoder else length
        tokens = tokens.to(self.model.device)

        def is_cancelled(so_far: Any, scores: Any, **_: Any) -> Any:
            return torch.full((len(so_far),), pyplex.is_cancelled(), device=so_far.device)

        result = self.model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=min(max_new_tokens, limit - start),
            stopping_criteria=self._transformers.StoppingCriteriaList([is_cancelled]),
            **options,
        )
        return self._tokenizer.decode(result[0, start:], skip_special_tokens=True)
