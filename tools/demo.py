"""Classifies a photograph with a trained ResNet-50, and runs a small language model, each beside stock PyTorch."""

import argparse
import copy
import os
import sys
import time
from functools import partial
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

import torch_armops as armops
from benchmarks import models, photographs
from torch_armops._cli import info
from torch_armops._cli.markdown import markdown
from torch_armops._cli.timing import race, relative_error

TOLERANCE = 1e-4
CHAT_MODEL, QUESTION = "HuggingFaceTB/SmolLM2-135M-Instruct", "Why is the sky blue?"
_ANSWERS, _TOKENS = 3, 48


def image_from_arguments(description: str | None) -> tuple[Path, Tensor]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("image", nargs="?", type=Path, default=photographs.CAT, help="default: a cat from scikit-image")
    path = parser.parse_args().image
    try:
        return path, photographs.load(path)
    except OSError as error:
        parser.error(f"cannot read the image: {error}")


def print_labels(model: nn.Module, logits: Tensor) -> None:
    labels = model.model.config.id2label  # type: ignore[union-attr]
    for probability, index in zip(*logits[0].softmax(0).topk(3), strict=True):
        print(f"  {probability:6.1%}  {labels[int(index)]}")  # type: ignore[index]


def stock_convolutions(model: nn.Module, image: Tensor) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces each start and stop.
    with torch.autograd.profiler.profile() as profile:
        model(image)
    return sum(event.name == "aten::convolution" for event in profile.function_events)


def classify(path: Path, image: Tensor) -> None:
    print("Loading microsoft/resnet-50. The first run downloads 100 MB.", flush=True)
    stock, _ = models.load("resnet50")
    ours = {"accelerate": armops.accelerate(copy.deepcopy(stock)), "optimize": armops.optimize(stock, (image,))}
    variants = {"stock PyTorch": stock, **ours}
    with torch.inference_mode():
        logits = {name: model(image) for name, model in variants.items()}
        left = {name: stock_convolutions(model, image) for name, model in variants.items()}
        # torch's float32 may be the inexact side: on Graviton it is often set to multiply in bfloat16.
        exact = copy.deepcopy(stock).double()(image.double())
    errors = {name: relative_error(each, exact) for name, each in logits.items()}
    print(f"\n{path.name}, by the accelerated model:")
    print_labels(stock, logits["accelerate"])

    machine = info.describe()
    print(f"\nOne thread of {machine['CPU']}, {machine['kernels']} kernels, NCHW input:\n", flush=True)
    times = race({name: partial(model, image) for name, model in variants.items()}, seconds=5)
    rows = [
        [name, f"{each * 1e3:.1f}", f"{times['stock PyTorch'] / each:.2f}x", f"{errors[name]:.1e}", str(left[name])]
        for name, each in times.items()
    ]
    print(markdown(["Model", "Time, ms", "Speed-up", "Error against float64", "aten::convolution calls"], rows))
    if not all(errors[name] <= TOLERANCE and left[name] == 0 for name in ours):
        sys.exit(f"The logits should agree with float64 to {TOLERANCE:.0e}, with no aten::convolution left.")


def chat() -> None:
    print(f"\nLoading {CHAT_MODEL}. The first run downloads 270 MB.\n\n> {QUESTION}", flush=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    stock = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    variants = {"stock PyTorch": stock}
    for precision in ("int8", "int4"):
        variants[f'precision="{precision}"'] = armops.accelerate(copy.deepcopy(stock), precision=precision)

    rows = []
    for name, model in variants.items():
        speeds = []
        for _ in range(_ANSWERS):
            start = time.perf_counter()
            tokens = model.generate(**prompt, max_new_tokens=_TOKENS, do_sample=False)[
                0, prompt["input_ids"].shape[1] :
            ]
            speeds.append(len(tokens) / (time.perf_counter() - start))
        print(f"\n{name}: {' '.join(tokenizer.decode(tokens, skip_special_tokens=True).split())}", flush=True)
        rows.append([name, f"{speeds[0]:.1f}", f"{max(speeds[1:]):.1f}"])
    print("", markdown(["Tokens a second, with the prompt's time", "First answer", "Later ones"], rows), sep="\n")


def main() -> None:
    path, image = image_from_arguments(__doc__)
    torch.set_num_threads(1)
    classify(path, image)
    chat()


if __name__ == "__main__":
    main()
