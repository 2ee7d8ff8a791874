"""Tokenizes a Parquet file into a cache with `datasets` and `tokenizers`, and prints the number of tokens."""

import argparse
import json
from pathlib import Path

import datasets
import pyarrow.compute
import tokenizers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("tokenizer", help="a folder with a tokenizer.json, or a hub name")
    parser.add_argument("--json", action="store_true", help="the output always is")
    arguments = parser.parse_args()
    file = Path(arguments.tokenizer) / "tokenizer.json"
    kind = tokenizers.Tokenizer
    tokenizer = kind.from_file(str(file)) if file.exists() else kind.from_pretrained(arguments.tokenizer)

    # This call is the library's fastest. It spreads each batch over the cores, and computes no offsets.
    def batch_encode(texts: list[str]) -> dict[str, list[list[int]]]:
        return {"input_ids": [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]}

    datasets.disable_progress_bars()
    table = datasets.Dataset.from_parquet(str(arguments.source), cache_dir=str(arguments.source.parent / "datasets"))
    encoded = table.map(batch_encode, batched=True, input_columns="text", remove_columns=table.column_names)
    tokens = pyarrow.compute.sum(pyarrow.compute.list_value_length(encoded.data.column("input_ids"))).as_py()
    # MINX ends each document with a token.
    print(json.dumps({"tokens": tokens + len(encoded)}))


if __name__ == "__main__":
    main()
