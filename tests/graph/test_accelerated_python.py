"""The Python of an accelerated model does what it does in stock, and the rest of the program notices nothing."""

import collections
import copy
import functools
import gc
import io
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_armops as armops

pytestmark = pytest.mark.usefixtures("either_pace")
close = functools.partial(assert_close, rtol=1e-4, atol=1e-4)


# Another answer


def test_it_keeps_a_deque_to_its_maxlen():
    class Smoothed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 6)
            self.recent = collections.deque(maxlen=3)

        def forward(self, x):
            self.recent.append(self.layer(x))
            return torch.stack(list(self.recent)).mean(0)

    stock = Smoothed().eval()
    fast = armops.accelerate(copy.deepcopy(stock))
    with torch.no_grad():
        for frame in torch.randn(5, 2, 6):
            assert_close(fast(frame), stock(frame), rtol=0, atol=1e-4)


def test_it_follows_numpys_seed():
    class Shuffled(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 8)

        def forward(self, x):
            np.random.seed(0)  # The same order on every call.
            return self.layer(x[:, np.random.permutation(8)])

    model, x = Shuffled().eval(), torch.randn(2, 8)
    with torch.no_grad():
        expected = model(x)
        assert_close(armops.accelerate(model)(x), expected, rtol=0, atol=1e-4)


def test_it_keeps_numpys_float64():
    class TimeOfDay(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 4)

        def forward(self, x, start):
            minutes = (start + np.arange(6) * 10) / 60
            return self.layer(x + torch.from_numpy(np.sin(minutes)).float())

    model, x = TimeOfDay().eval(), torch.randn(2, 6)
    with torch.no_grad():
        expected = model(x, 1_700_000_000)
        assert_close(armops.accelerate(model)(x, 1_700_000_000), expected, rtol=0, atol=1e-4)


def test_it_uses_what_lru_cache_holds():
    @functools.lru_cache
    def projection(size):
        return torch.randn(size, size)  # Drawn once.

    class Hashed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 6)

        def forward(self, x):
            return self.layer(x) @ projection(6)

    model, x = Hashed().eval(), torch.randn(2, 6)
    with torch.no_grad():
        expected = model(x)
        assert_close(armops.accelerate(model)(x), expected, rtol=0, atol=1e-4)


def test_it_follows_a_method_patched_on_the_class():
    class Gate(nn.Module):
        def forward(self, x):
            return x.relu()

    stock, x = nn.Sequential(nn.Linear(6, 6), Gate()).eval(), torch.randn(2, 6)
    fast = armops.accelerate(copy.deepcopy(stock))
    with torch.no_grad():
        fast(x)
        Gate.forward = lambda self, x: x.tanh()
        assert_close(fast(x), stock(x), rtol=0, atol=1e-4)


def test_padded_transformer_encoder_pools_as_stock_does():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 1).eval()
    x = torch.randn(2, 10, 32)
    lengths = torch.tensor([[10], [4]])
    padding = torch.arange(10) >= lengths
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding).sum(1) / lengths
        got = armops.accelerate(model)(x, src_key_padding_mask=padding).sum(1) / lengths
    assert_close(got, expected, rtol=0, atol=1e-4)


def test_a_global_hook_added_after_the_first_call_sees_every_layer():
    model = armops.accelerate(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)).eval())
    x, seen = torch.randn(1, 4), []
    with torch.no_grad():
        model(x)
        with nn.modules.module.register_module_forward_hook(lambda m, i, o: seen.append(o.shape[1])):
            model(x)
    assert seen == [4, 4, 2, 2], seen


def test_a_models_own_random_generator_advances():
    class Jitter(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.rng = nn.Linear(4, 4), random.Random(3)

        def forward(self, x):
            return self.layer(x) + self.rng.randint(0, 99)

    stock, x = Jitter().eval(), torch.randn(1, 4)
    ours = armops.accelerate(copy.deepcopy(stock))
    with torch.no_grad():
        close([ours(x) for _ in range(4)], [stock(x) for _ in range(4)])


def test_nearest_resizing_picks_stocks_pixels_in_bfloat16():
    stock = nn.Sequential(nn.PReLU(), nn.Upsample(scale_factor=(1.1, 1.7))).eval().bfloat16()
    x = torch.randn(1, 4, 7, 9).bfloat16()
    with torch.no_grad():
        close(armops.accelerate(copy.deepcopy(stock))(x), stock(x), rtol=1e-2, atol=1e-2)


def test_hidden_states_are_each_threads_own_across_a_flush():
    from transformers import BertConfig, BertModel

    sizes = {
        "vocab_size": 50,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    stock = BertModel(BertConfig(**sizes)).eval()
    ours, inputs = armops.accelerate(copy.deepcopy(stock)), [torch.randint(50, (1, 6)) for _ in range(20)]
    ours.encoder.layer[1].output.register_forward_hook(
        lambda module, inputs, output: output * 0 if output.isnan().any() else None
    )

    def states(model, ids):
        with torch.no_grad():
            return model(ids, output_hidden_states=True).hidden_states

    expected = [states(stock, ids) for ids in inputs]
    close([states(ours, ids) for ids in inputs[:3]], expected[:3])
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda ids: states(ours, ids), inputs))
    assert {len(each) for each in got} == {3}, [len(each) for each in got]
    close(got, expected)


# An error


def test_it_runs_numpy_that_torch_lacks():
    class Ranks(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 6)

        def forward(self, x):
            return torch.from_numpy(np.cumsum(self.layer(x).numpy() > 0, axis=1))

    model, x = Ranks().eval(), torch.randn(2, 6)
    with torch.no_grad():
        expected = model(x)
        assert_close(armops.accelerate(model)(x), expected)


def test_it_lets_the_model_catch_its_own_errors():
    class Factor(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 6)

        def forward(self, x):
            y = self.layer(x)
            covariance = y.T @ y - 0.1 * torch.eye(6)
            try:
                return torch.linalg.cholesky(covariance)
            except RuntimeError:
                return torch.linalg.cholesky(covariance + torch.eye(6))

    model, x = Factor().eval(), torch.randn(2, 6)
    with torch.no_grad():
        expected = model(x)
        assert_close(armops.accelerate(model)(x), expected, rtol=0, atol=1e-4)


def test_a_tensor_times_a_python_random_number_runs():
    class Jitter(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, x):
            return self.layer(x) * random.uniform(0.5, 1.5)

    stock, x, seen = Jitter().eval(), torch.randn(1, 4), []
    with torch.no_grad():
        for model in (armops.accelerate(copy.deepcopy(stock)), stock):
            random.seed(0)
            seen.append([model(x), model(x)])
    close(*seen)


def assert_accelerates(model, call):
    with torch.no_grad():
        expected = call(model.eval())
        torch.testing.assert_close(call(armops.accelerate(copy.deepcopy(model))), expected, rtol=0, atol=1e-3)


def test_it_runs_a_sliced_sequential_beside_an_lstm():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.rnn = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))), nn.LSTM(8, 8)

        def forward(self, x):
            return self.rnn(self.layers[:2](x))[0]

    x = torch.randn(2, 8)
    assert_accelerates(Model(), lambda model: model(x))


# The rest of the program


def test_distributions_elsewhere_still_check_their_arguments(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)  # torch.compile turns it off.
    with torch.no_grad():
        armops.accelerate(nn.Sequential(nn.Linear(4, 4)).eval())(torch.randn(1, 4))
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0.0, -1.0)


def test_other_threads_keep_their_standard_error_during_a_rewrite():
    model = armops.accelerate(nn.Sequential(*[nn.Linear(8, 8) for _ in range(8)]).eval())
    done, written = threading.Event(), []

    def report():
        while not done.wait(0.002):
            print("sensor fault", file=sys.stderr)
            written.append(1)

    real, log = sys.stderr, io.StringIO()
    sys.stderr = log
    thread = threading.Thread(target=report)
    thread.start()
    try:
        with torch.no_grad():
            model(torch.randn(2, 8))
    finally:
        done.set()
        thread.join()
        sys.stderr = real
    assert log.getvalue().count("sensor fault") == len(written)


def test_dropped_accelerated_models_leave_nothing_behind():
    def objects_after_one_more():
        with torch.no_grad():
            armops.accelerate(nn.Sequential(*[nn.Linear(8, 8) for _ in range(10)]).eval())(torch.randn(2, 8))
        gc.collect()
        return len(gc.get_objects())

    counts = [objects_after_one_more() for _ in range(7)]
    assert counts[-1] - counts[1] < 50


def _llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=64, pad_token_id=0)).eval()


def test_explain_leaves_the_callers_cache_as_it_was():
    model, ids = _llama(), torch.randint(3, 64, (1, 9))
    with torch.no_grad():
        cache = model(ids).past_key_values
        armops.explain(armops.accelerate(model), {"input_ids": ids[:, :1], "past_key_values": cache})
    assert cache.get_seq_length() == 9
