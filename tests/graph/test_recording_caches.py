"""Under `accelerate` a decoder's cache grows in place, and its program may start early. Neither may ever show."""

import contextlib
import copy
import io
import os
import threading

import pytest
import torch
import torch.nn.functional as F
from graph_helpers import accelerated_pair, flushes
from torch import nn

import torch_armops as armops
from torch_armops._frontends.recording import ahead, caches, structures
from torch_armops._native import extension

HEADS, WIDTH, LAYERS = 2, 8, 3


def grow(cache, new):
    cache[0] = torch.cat([cache[0], new], 2)
    return cache[0]


def slide(cache, new):
    whole = torch.cat([cache[0], new], dim=-2)
    cache[0] = whole[:, :, -5:]
    return whole


def put(cache, new):
    cache[0].index_copy_(2, torch.arange(new.size(2)) + cache[1], new)
    cache[1] += new.size(2)
    return cache[0]


class Decoder(nn.Module):
    def __init__(self, update=grow):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(HEADS * WIDTH, HEADS * WIDTH) for _ in range(LAYERS))
        self.update, self.after = update, lambda x: x

    def forward(self, x, cache):
        for layer, own in zip(self.layers, cache, strict=True):
            new = layer(x).unflatten(2, (HEADS, WIDTH)).transpose(1, 2)
            keys = self.update(own, new)
            x = x + F.scaled_dot_product_attention(new, keys, keys).transpose(1, 2).flatten(2).tanh()
        return self.after(x)


class Pair:
    """The accelerated decoder and stock's, each with a cache, given the same tokens."""

    def __init__(self, update=grow, length=3, batch=2):
        self.models, self.batch = accelerated_pair(Decoder(update)), batch
        start = [[torch.randn(batch, HEADS, length, WIDTH), 0] for _ in range(LAYERS)]
        self.caches = [copy.deepcopy(start), start]

    def step(self, count=1, caches=None, tokens=1):
        caches = caches or self.caches
        for _ in range(count):
            x = torch.randn(self.batch, tokens, HEADS * WIDTH)
            torch.testing.assert_close(*[model(x, cache) for model, cache in zip(self.models, caches, strict=True)])
        torch.testing.assert_close(*caches)

    def change(self, function):
        for cache in self.caches:
            for own in cache:
                own[0] = function(own[0])

    @property
    def keys(self):
        return self.caches[0][-1][0]

    def moves(self, count):
        """In how many of that many steps a layer's cache moves to other memory."""
        moves = 0
        for _ in range(count):
            before = [extension.storage_address(own[0]) for own in self.caches[0]]
            self.step()
            moves += [extension.storage_address(own[0]) for own in self.caches[0]] != before
        return moves


@pytest.fixture
def early(monkeypatch, at_first_sight):
    """Has every program start beside its Python. Gives a list that says of each flush whether that served it."""
    monkeypatch.setattr(structures, "_LEAST_PYTHON_SECONDS", 0)
    torch.set_num_threads(3)
    served, finish = [], ahead.Ahead.finish

    def finish_and_note(*args):
        finished = finish(*args)
        served.append(finished is not None)
        return finished

    monkeypatch.setattr(ahead.Ahead, "finish", finish_and_note)
    cpus = extension.assume_cpus(3)
    yield served
    extension.assume_cpus(cpus)


@pytest.fixture(params=["call_by_call", "at_first_sight", "early"])
def any_pace(request):
    request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield
    assert not caches._claims and extension.open_lane()
    extension.close_lane()


@pytest.mark.usefixtures("any_pace")
class TestGrowing:
    @pytest.mark.parametrize("update", [grow, slide])
    @pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
    def test_cache_seldom_moves(self, update, mode):
        with mode():
            pair = Pair(update, length=5)
            pair.step(6)
            assert pair.moves(40) == 1
            pair.step(2, tokens=3)
            assert pair.keys.is_inference() == torch.is_inference_mode_enabled() and pair.keys._base is None

    @pytest.mark.parametrize("hold", [lambda x: x, lambda x: x[:, :, 1:], torch.Tensor.detach, torch.Tensor.numpy])
    def test_a_past_that_is_held_shares_nothing_with_its_successor(self, hold):
        pair = Pair()
        pair.step(6)
        held = hold(pair.keys)
        before = copy.deepcopy(held)
        pair.step()
        pair.change(lambda keys: keys.mul_(2))
        torch.testing.assert_close(held, before, rtol=0, atol=0)
        held[...] = 0
        pair.step(5)

    def test_a_view_taken_after_the_concatenation_counts_too(self):
        seen = []

        def grow_and_peek(cache, new):
            past = cache[0]
            cache[0] = torch.cat([past, new], 2)
            if peeks:
                seen.append(past.detach()[0])
            return cache[0]

        peeks, pair = False, Pair(grow_and_peek)
        pair.step(6)
        peeks = True
        pair.step()
        for view in seen:
            view.zero_()
        pair.step()

    def test_cache_is_extended_twice(self):
        pair = Pair()
        pair.step(6)
        branches = [[[list(own) for own in cache] for cache in pair.caches] for _ in range(2)]
        del pair.caches
        for _ in range(6):
            for branch in branches:
                pair.step(caches=branch)

    @pytest.mark.parametrize("keeps_whole", [False, True])
    def test_cache_is_cropped(self, keeps_whole):
        pair = Pair()
        pair.step(6)
        whole = [cache[-1][0] for cache in pair.caches] if keeps_whole else [0, 0]
        pair.change(lambda keys: keys[:, :, :-2].detach())
        pair.step(3)
        torch.testing.assert_close(*whole)

    def test_beams_are_reordered(self):
        pair = Pair(batch=3)
        for _ in range(6):
            pair.step()
            assert pair.keys.is_contiguous()
            pair.change(lambda keys: keys.index_select(0, torch.tensor([2, 0, 0])))

    def test_inference_mode_ends_midway(self):
        pair = Pair()
        with torch.inference_mode():
            pair.step(6)
        pair.step(2)
        assert not pair.keys.is_inference()

    def test_a_lazy_copy_keeps_its_own_future(self):
        pair = Pair()
        pair.step(6)
        others = [[[torch._lazy_clone(own[0]), 0] for own in cache] for cache in pair.caches]
        pair.step()
        pair.step(caches=others)
        pair.step()

    @pytest.mark.parametrize("look", [torch.Tensor.contiguous, lambda x: x.is_contiguous(), lambda x: x.stride(1)])
    def test_strides_that_the_model_has_seen_stay(self, look):
        pair = Pair(lambda cache, new: (look(grow(cache, new)), cache[0])[1])
        pair.step(6)
        assert pair.keys.is_contiguous()

    def test_other_views_that_the_model_keeps_have_stocks_strides(self):
        def grow_and_flatten(cache, new):
            cache[1] = grow(cache, new).view(-1)
            return cache[0]

        pair = Pair(grow_and_flatten)
        pair.step(6)
        assert pair.keys.is_contiguous()

    def test_saving_a_cache_shows_only_zeros_beyond_it(self):
        pair = Pair()
        pair.step(6)
        torch.save(pair.keys, file := io.BytesIO())
        file.seek(0)
        loaded = torch.load(file)
        whole = torch.empty(0).set_(loaded.untyped_storage())
        assert whole.numel() > loaded.numel() == whole.count_nonzero()

    def test_threads_extend_one_cache(self):
        pair, errors = Pair(), []
        pair.step(6)

        @torch.no_grad()
        def extend(branch):
            try:
                pair.step(8, branch)
            except AssertionError as error:
                errors.append(error)

        branches = [[[list(own) for own in cache] for cache in pair.caches] for _ in range(3)]
        del pair.caches
        threads = [threading.Thread(target=extend, args=(branch,)) for branch in branches]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert not errors


@pytest.mark.usefixtures("any_pace")
class TestStatic:
    def test_write_stays_inside_the_program(self):
        pair = Pair(put, length=12)
        keys = pair.keys.data_ptr(), id(pair.keys)
        pair.keys.note = "mine"
        pair.step(3)
        pair.step(2, tokens=2)
        assert (pair.keys.data_ptr(), id(pair.keys)) == keys and pair.keys.note == "mine"
        assert type(pair.keys) is torch.Tensor
        assert not flushes(pair.models[0], torch.randn(2, 1, HEADS * WIDTH), pair.caches[0])

    def test_views_of_the_cache_see_the_write(self):
        def put_and_read_a_view(cache, new):
            view = cache[0][:, :, :6]
            put(cache, new)
            return view.flip(2)

        Pair(put_and_read_a_view, length=12).step(4)

    def test_earlier_reads_see_the_old_values(self):
        def read_and_put(cache, new):
            old = cache[0] * new
            return put(cache, new) + old

        Pair(read_and_put, length=12).step(4)

    def test_an_index_out_of_range_raises_on_its_line(self):
        pair = Pair(put, length=4)
        pair.step(4)
        with pytest.raises(IndexError, match="out of bounds"):
            pair.models[0](torch.randn(2, 1, HEADS * WIDTH), pair.caches[0])
        torch.testing.assert_close(pair.keys, pair.caches[1][-1][0])

    def test_a_failed_flush_gives_the_cache_back(self, monkeypatch):
        pair = Pair(put, length=12)
        pair.step(3)
        monkeypatch.setattr(structures.Structures, "binding_for", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pair.models[0](torch.randn(2, 1, HEADS * WIDTH), pair.caches[0])
        torch.testing.assert_close(pair.keys[:, :, :3], pair.caches[1][-1][0][:, :, :3])


@pytest.mark.parametrize("update", [grow, put])
class TestStartingEarly:
    def warm(self, update, early):
        pair = Pair(update, length=40)
        pair.step(8)
        assert early[-3:] == [True] * 3
        return pair

    @pytest.mark.parametrize("after", [torch.sigmoid, lambda x: x[:, :, :3], lambda x: x * x.max().item()])
    def test_the_call_ends_differently(self, update, early, after):
        pair = self.warm(update, early)
        for model in pair.models:
            model.after = after
        pair.step(4)

    def test_a_scalar_changes(self, update, early):
        gains = [1.5] * 2 * LAYERS * 9 + [1.5, 1.5, 2.5] * 2

        def scaled(cache, new):
            return update(cache, new * gains.pop(0))

        self.warm(scaled, early).step(2)

    @pytest.mark.parametrize("layer", [0, -1])
    def test_a_weight_changes(self, update, early, layer):
        pair = self.warm(update, early)
        for model in pair.models:
            model.layers[layer].weight.data.mul_(-1)
        pair.step(4)
        assert early[-1]

    def test_the_model_raises(self, update, early):
        pair = self.warm(update, early)
        for model, cache in zip(pair.models, pair.caches, strict=True):
            after, model.after = model.after, lambda x: 1 / 0
            with pytest.raises(ZeroDivisionError):
                model(torch.ones(2, 1, HEADS * WIDTH), cache)
            model.after = after
        pair.step(3)

    def test_a_step_of_torchs_waits_for_its_operand(self, update, early):
        self.warm(lambda cache, new: update(cache, new.cumsum(3)), early)

    def test_explain_lists_every_stage(self, update, early):
        pair = self.warm(update, early)
        table = armops.explain(pair.models[0], (torch.randn(2, 1, HEADS * WIDTH), pair.caches[0]))
        assert all(f"layers.{layer}" in str(table) for layer in range(LAYERS)) and "in place" in str(table)

    @pytest.mark.filterwarnings("ignore:.*fork")
    def test_a_forked_child_goes_on(self, update, early):
        pair = self.warm(update, early)
        if (child := os.fork()) == 0:
            status = 1
            try:
                torch.set_num_threads(1)  # OpenMP's own pool does not survive a fork.
                pair.step(2)
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
