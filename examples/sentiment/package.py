"""Writes DistilBERT, fine-tuned for sentiment, and its tokenizer into one torch.package.

The Python that serves the package needs the same version of transformers as the one that wrote it.
"""

import argparse
import warnings
from pathlib import Path

from sentiment_model import Sentiment
from torch.package import PackageExporter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the package to write")
    parser.add_argument(
        "--model",
        default="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        help="a name on the Hugging Face Hub, or a folder (default: %(default)s)",
    )
    arguments = parser.parse_args()

    model = Sentiment(arguments.model).eval()
    warnings.filterwarnings("ignore", "TypedStorage")  # The exporter warns about its own code.
    with PackageExporter(arguments.output) as exporter:
        exporter.intern("sentiment_model")
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", model)


if __name__ == "__main__":
    main()
