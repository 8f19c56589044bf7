"""The few figures that docs/performance.md shows. Their length is bounded, however many cases are lost."""

import statistics
from collections.abc import Mapping, Sequence

from torch_armops._cli.contenders import OURS
from torch_armops._cli.markdown import markdown

from .arm import scorecards as arm_cards
from .arm.cases import N1, V1
from .decoding.scorecard import LANGUAGE, PEERS
from .host import model_scorecards
from .host import scorecards as host_cards
from .results import Results
from .scorecard import Scorecard

Series = Mapping[str, Mapping[str, float]]  # Speed-ups by the series' label, then by case.
_NAMED_LOSSES = 3
_DECODING_CELLS = (("prompt", ".0f"), ("decoding", ".0f"), ("kl", ".2g"))


def _mean(ratios: Mapping[str, float]) -> str:
    return f"{statistics.geometric_mean(ratios.values()):.2f}x" if ratios else ""


def _cell(ratios: Mapping[str, float], name: str) -> str:
    return f"{ratios[name]:.2f}x" if name in ratios else ""


def _ratio_table(first_title: str, costs: Mapping[str, str], columns: Mapping[str, Mapping[str, float]]) -> str:
    """A row for each family: our cost, then a speed-up from each column."""
    rows = [[name, cost, *(_cell(ratios, name) for ratios in columns.values())] for name, cost in costs.items()]
    rows.append(["**Geometric mean**", "", *map(_mean, columns.values())])
    return markdown(["Family", first_title, *columns], rows)


def _arm_columns(arm: Results, peers: Results) -> dict[str, dict[str, float]]:
    cards = {
        "Pi 5, 4 threads, float16": arm_cards.four_threads(arm, peers),
        "N1, float32": arm_cards.families(arm, peers, N1),
        "N1, float16": arm_cards.families_in_16_bits(arm, peers, N1),
        "N1, 8 bits": arm_cards.int8_families(arm, peers),
        "V1, bfloat16": arm_cards.families_in_16_bits(arm, peers, V1),
    }
    return {
        title: {name: each for name, each in card.speedups.items() if name in arm_cards.FAMILIES}
        for title, card in cards.items()
    }


def arm_families(arm: Results, peers: Results) -> str:
    cases = arm.cases("families", N1)
    costs = {name: f"{arm_cards.board(cases[name][OURS]) / 1e6:.1f}" for name in arm_cards.FAMILIES if name in cases}
    columns = {title: ratios for title, ratios in _arm_columns(arm, peers).items() if ratios}
    return (
        _ratio_table("N1 float32 board cycles, M", costs, columns)
        if costs
        else "No figures are stored: run `make bench-arm`."
    )


def _host_columns(host: Results) -> dict[str, dict[str, float]]:
    """By thread count, over the fastest peer."""
    return {
        setting.rpartition(", ")[2]: model_scorecards.families(host, setting).speedups
        for setting in host.settings("families")
    }


def host_families(host: Results) -> str:
    settings = host.settings("families")
    if not settings:
        return "No figures are stored: run `make bench`."
    kernels, _, threads = settings[0].rpartition(", ")
    cases = model_scorecards.family_cases(host, "families", settings[0])
    costs = {name: f"{figures[OURS]['seconds'] * 1e3:.1f}" for name, figures in cases.items()}
    columns = {
        "Over eager": {name: each["eager"]["seconds"] / each[OURS]["seconds"] for name, each in cases.items()},
        **{f"Over the fastest, {count}": ratios for count, ratios in _host_columns(host).items()},
    }
    versions = ", ".join(f"{name} {host.machine[name]}" for name in ("torch", "onnxruntime", "openvino"))
    table = _ratio_table(f"Ours on {threads}, ms", costs, columns)
    return f"{host.machine['CPU']}, {kernels} kernels; {versions}.\n\n{table}"


def decoding(hosts: Sequence[Results]) -> str:
    """Of the first CPU that has figures."""
    for host in hosts:
        for setting in host.settings(LANGUAGE):
            rows = []
            for size, figures in host.cases(LANGUAGE, setting).items():
                for precision, kind in PEERS.items():
                    ours, peer = figures[precision], figures[kind]
                    cells = [f"{ours[name]:{digits}} / {peer[name]:{digits}}" for name, digits in _DECODING_CELLS]
                    rows.append([size, f"{precision} / {kind}", *cells])
            header = ["Model", "Ours / llama.cpp", "Prompt, tokens/s", "Decoding", "KL from float32"]
            return f"{host.machine['CPU']}; {setting}; from `make bench-decoding`.\n\n{markdown(header, rows)}"
    return "No figures are stored: run `make bench-decoding`."


def _loss_row(card: Scorecard) -> list[str]:
    lost = sorted((ratio, name) for name, ratio in card.speedups.items() if ratio < 1)
    worst = ", ".join(f"`{name}` {ratio:.2f}x" for ratio, name in lost[:_NAMED_LOSSES])
    return [card.title, f"{len(lost)} of {len(card.speedups)}", worst]


def losses(host: Results, arm: Results, peers: Results) -> str:
    cards = [*arm_cards.scorecards(arm, arm, peers), *host_cards.scorecards(host)]
    rows = [_loss_row(card) for card in cards if card.losses]
    return markdown(["Table", "Cases lost", "The worst"], rows) if rows else "None among the stored results."


def panels(host: Results, arm: Results, peers: Results) -> dict[str, Series]:
    modelled = _arm_columns(arm, peers)
    drawn: dict[str, Series] = {
        "Over the fastest peer of the same precision, in modelled board cycles of a Neoverse N1": {
            "float32": modelled["N1, float32"],
            "float16": modelled["N1, float16"],
        },
        f"Over the faster of ONNX Runtime and OpenVINO, measured on {host.machine.get('CPU')}": dict(
            list(_host_columns(host).items())[:2]
        ),
    }
    return {title: series for title, series in drawn.items() if any(series.values())}
