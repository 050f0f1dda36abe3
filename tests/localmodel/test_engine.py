"""The engine on tiny random models, for what the real one is too slow or too sound to show."""

import asyncio

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from localmodel.answer import End
from localmodel.decoder import ARCHITECTURES, ATTENTION, BLOCK_TOKENS, Decoder, Sequence
from localmodel.engine import Engine, Job
from localmodel.request import ChatRequest
from localmodel.sampling import Sampler

NEW_TOKENS = 20
SIZES = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "eos_token_id": None,
}
WINDOWS = {
    "mistral": {"sliding_window": 24},
    "gemma3_text": {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]},
}


class CountedAnswer:
    def __init__(self, fails=False):
        self.count, self.ended, self.fails = 0, False, fails

    def allowed(self):
        if self.fails:
            raise ValueError("a secret")

    def take(self, token):
        self.count += 1
        self.ended = self.count == NEW_TOKENS
        return [End("length", self.count)] if self.ended else []


def tiny(architecture):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **SIZES, **WINDOWS.get(architecture, {}))
    return AutoModelForCausalLM.from_config(config).eval()


def greedy_job(prompt, **answer):
    sampler = Sampler(ChatRequest([], temperature=0))
    return Job(Sequence(list(prompt)), sampler, CountedAnswer(**answer))


async def finish(network, jobs):
    """Runs the jobs with a cache of four blocks, and gives the event that ends each."""
    network.set_attn_implementation(ATTENTION)
    decoder = Decoder(network, 4 * BLOCK_TOKENS * 256)
    assert decoder.capacity == 4 * BLOCK_TOKENS
    engine = Engine(decoder, 8)
    for job in jobs:
        engine.submit(job)
    running = asyncio.create_task(engine.run())
    async with asyncio.timeout(60):
        endings = [await job.events.get() for job in jobs]
    running.cancel()
    return endings


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_jobs_that_outgrow_the_cache_still_equal_generate(architecture):
    network = tiny(architecture)
    prompts = [torch.randint(3, 100, (1, size)) for size in (120, 125, 5, 118, 300)]
    expected = [
        network.generate(prompt, do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()
        for prompt in prompts
    ]
    jobs = [greedy_job(prompt[0].tolist()) for prompt in prompts]
    asyncio.run(finish(network, jobs))
    assert [job.sequence.tokens for job in jobs] == expected


def test_a_job_that_fails_leaves_its_neighbours_alone(capsys):
    network = tiny("llama")
    expected = network.generate(torch.tensor([[5, 6]]), do_sample=False, max_new_tokens=NEW_TOKENS)
    jobs = [greedy_job([10**6]), greedy_job([5, 6]), greedy_job([7], fails=True)]
    in_the_model, _, in_its_answer = asyncio.run(finish(network, jobs))
    assert (in_the_model.status, in_its_answer.status) == (500, 500)
    assert jobs[1].sequence.tokens == expected[0].tolist()
    assert "secret" not in capsys.readouterr().err
