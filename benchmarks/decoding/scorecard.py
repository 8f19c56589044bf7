"""The targets of decoding, and their tables."""

from tools.aarch64.board import CYCLES_A_MILLISECOND, MEMORY_BYTES_A_CYCLE

from ..results import Results
from ..scorecard import Scorecard, Target

LANGUAGE, SPEECH = "language", "speech"
PEERS = {"int8": "Q8_0", "int4": "Q4_0"}  # llama.cpp's format for each of ours.
SPEECH_PEER = "CTranslate2 int8"
_PROMPT_GOAL, _SPEECH_GOAL = 2.5, 1.5
_DECODING_GOALS = {"SmolLM2-135M": 0.9, "SmolLM2-360M": 1.05}
_KL_GOALS = {"int8": 2, "int4": 0.6}

TOKEN = ("token", "pi5", "0.5B, int4")
# Two of the layers and a sixteenth of the head are modelled, each of which is larger than the board's caches.
LAYERS, MODELLED_LAYERS, HEAD_SHARE, CONTEXT = 24, 2, 16, 128
_LLAMA_CPP_TOKENS_A_SECOND = 33.8  # As published, for Qwen2.5-0.5B in Q4_0.


def language(results: Results, setting: str) -> Scorecard:
    header = ["Model", "Contender", "Prompt, tokens/s", "Decoding, tokens/s", "KL from float32", "First call, s"]
    card = Scorecard(f"Language models beside llama.cpp: {setting}", header)
    for size, figures in results.cases(LANGUAGE, setting).items():
        for who, each in figures.items():
            cells = [f"{each['prompt']:.0f}", f"{each['decoding']:.1f}", f"{each['kl']:.4f}", f"{each['first']:.1f}"]
            card.rows.append([size, who, *cells])
        for precision, kind in PEERS.items():
            what = f"`{size}`, {precision} over {kind}"
            ratios = {name: figures[precision][name] / figures[kind][name] for name in ("prompt", "decoding", "kl")}
            card.targets += [
                Target(f"{what}, prompt", ratios["prompt"], _PROMPT_GOAL),
                Target(f"{what}, decoding", ratios["decoding"], _DECODING_GOALS[size]),
                Target(f"{what}, KL", ratios["kl"], _KL_GOALS[precision], at_most=True),
            ]
    return card


def speech(results: Results, setting: str) -> Scorecard:
    header = ["Model", "Contender", "Seconds", "First call, s", "Tokens that differ from stock's"]
    card = Scorecard(f"An utterance beside CTranslate2: {setting}", header)
    for size, figures in results.cases(SPEECH, setting).items():
        for who, each in figures.items():
            card.rows.append([size, who, f"{each['seconds']:.2f}", f"{each['first']:.1f}", f"{each['other_tokens']}"])
        card.targets.append(Target(f"`{size}`, other tokens", figures["int8"]["other_tokens"], 0, "", at_most=True))
        speedup = figures[SPEECH_PEER]["seconds"] / figures["int8"]["seconds"]
        card.targets.append(Target(f"`{size}`, int8 over {SPEECH_PEER}", speedup, _SPEECH_GOAL))
    return card


def pi5_token(results: Results) -> Scorecard:
    header = ["Part", "Modelled, ms", "At the memory's limit, ms"]
    card = Scorecard("A token of a 0.5B decoder in int4: Raspberry Pi 5, modelled", header)
    if TOKEN not in results.figures:
        return card
    figures = results.figures[TOKEN]
    python, token = (figures[name]["cycles"] / CYCLES_A_MILLISECOND for name in ("forward", "token"))

    def column(quantity: str, a_cycle: float) -> list[float]:
        layers, head = (figures[name][quantity] / a_cycle / CYCLES_A_MILLISECOND for name in ("layers", "head"))
        whole = max(python, layers) + head + token - python
        return [python, layers, head, token - python, whole, 1e3 / whole]

    parts = ["The model's Python", "Its layers, on three threads beside that", "The head", "`generate`'s own work"]
    columns = column("cycles", 1), column("bytes", MEMORY_BYTES_A_CYCLE)
    for part, *cells in zip([*parts, "A token", "Tokens a second"], *columns, strict=True):
        card.rows.append([part, *[f"{cell:.1f}" for cell in cells]])
    card.rows.append(["llama.cpp's Q4_0, as published", f"{_LLAMA_CPP_TOKENS_A_SECOND}", ""])
    return card


def scorecards(results: Results) -> list[Scorecard]:
    return [
        *[language(results, setting) for setting in results.settings(LANGUAGE)],
        *[speech(results, setting) for setting in results.settings(SPEECH)],
    ]
