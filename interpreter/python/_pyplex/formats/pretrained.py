"""Loads a folder from save_pretrained, as the task that its configuration shows."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..archives import Archive, with_file_context
from ..errors import PackageError
from ..hub import library, tasks

_TRUST = (
    'If you trust it, pass --trust-remote-code, or set "trust_remote_code" in its configuration, '
    "or LoadOptions::trustRemoteCode"
)
_OTHER_TASKS = (
    "pyplex knows embedding, reranking, text and image classification, and text generation. "
    "For another task, write a model.py"
)


def load(archive: Archive, trust_remote_code: bool) -> Any:
    source = tasks.Source(archive.name, archive.folder, trust_remote_code)
    with with_file_context(archive.name, Exception):
        # The bar is for reading the weights, which each interpreter does. Downloads keep theirs.
        logging = library("transformers.utils.logging", archive.name)
        quiet = getattr(logging, "set_tqdm_hook", lambda hook: None)
        before = quiet(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
        try:
            return _task_of(source)
        except ValueError as error:
            if "trust_remote_code" not in str(error):
                raise
            raise PackageError(f"{source.name} comes with code of its own. {_TRUST}") from error
        finally:
            quiet(before)


def _settings(source: tasks.Source, name: str) -> Any:
    path = Path(source.folder, name)
    return json.loads(path.read_bytes()) if path.exists() else {}


def _task_of(source: tasks.Source) -> Any:
    if modules := _settings(source, "modules.json"):
        # Some versions of the library trust any folder on disk, and a download is one.
        is_own = all(module["type"].startswith("sentence_transformers.") for module in modules)
        if not is_own and not source.trust_remote_code:
            raise PackageError(f"{source.name} comes with code of its own. {_TRUST}")
        settings = _settings(source, "config_sentence_transformers.json")
        kind = settings.get("model_type", "SentenceTransformer")
        if kind not in ("SentenceTransformer", "CrossEncoder"):
            raise PackageError(f"{source.name} is a {kind}. {_OTHER_TASKS}")
        return tasks.Reranker(source) if kind == "CrossEncoder" else tasks.Embedder(source)

    config = source.open(library("transformers", source.name).AutoConfig.from_pretrained)
    name = (config.architectures or [f"{config.model_type} model with no architecture"])[0]
    if name.endswith("ForSequenceClassification"):
        return (tasks.Reranker if config.num_labels == 1 else tasks.TextClassifier)(source)
    if "ForImageClassification" in name:
        return tasks.ImageClassifier(source)
    if name.endswith(("ForCausalLM", "LMHeadModel")):
        return tasks.Generator(source, is_encoder_decoder=False)
    is_text = hasattr(config, "vocab_size") and not _settings(source, "preprocessor_config.json")
    if is_text and config.is_encoder_decoder:
        if name.endswith(("ForConditionalGeneration", "MTModel")):
            return tasks.Generator(source, is_encoder_decoder=True)
    elif is_text and name.endswith(("Model", "ForMaskedLM")):
        return tasks.Embedder(source)
    raise PackageError(f"{source.name} is a {name}. {_OTHER_TASKS}")
