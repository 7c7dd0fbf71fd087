"""Streams a chat with a decoder that ONNX Runtime GenAI's model builder or Optimum has exported.

    python examples/chat.py FOLDER ["a question" ...]

FOLDER has `model.onnx` and `tokenizer.json`, and the model's turns are in ChatML, as SmolLM2's and Qwen's are. Without
questions, they are read from the standard input. It needs the package `tokenizers`.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import cwise


class Chat:
    def __init__(self, folder: Path, head_size: int) -> None:
        self.model = cwise.load(folder / "model.onnx")
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.length = 0
        # The keys and values of no tokens yet. The results come in the same order, after the logits.
        self.cache = {
            slot.name: np.zeros((1, slot.shape[1] or 1, 0, slot.shape[3] or head_size), slot.dtype)
            for slot in self.model.inputs
            if slot.name.startswith("past_key_values.") and slot.shape
        }

    def read(self, tokens: list[int]) -> int:
        """Adds tokens to the text so far, and gives the likeliest next one."""
        start, self.length = self.length, self.length + len(tokens)
        text = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
        }
        inputs = text | self.cache
        logits, *presents = self.model(**{slot.name: inputs[slot.name] for slot in self.model.inputs})
        self.cache = dict(zip(self.cache, presents, strict=True))
        return int(logits[0, -1].argmax())

    def answer(self, question: str, most_tokens: int) -> Iterator[str]:
        earlier = "<|im_end|>\n" if self.length else ""
        turn = f"{earlier}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        token = self.read(self.tokenizer.encode(turn).ids)
        stream = DecodeStream(skip_special_tokens=True)
        for _ in range(most_tokens):
            if token == self.tokenizer.token_to_id("<|im_end|>"):
                break
            yield stream.step(self.tokenizer, token) or ""
            token = self.read([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--tokens", type=int, default=300, help="the most in an answer")
    parser.add_argument("--head-size", type=int, default=64, help="for a file that leaves it open")
    args = parser.parse_args()

    chat = Chat(args.folder, args.head_size)
    for question in args.questions or sys.stdin:
        for piece in chat.answer(question.strip(), args.tokens):
            print(piece, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
