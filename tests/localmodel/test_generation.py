import pytest
from transformers import AutoModelForCausalLM

from tests.localmodel.worker import MODEL, content, question, reason

CAPITAL = "What is the capital of France?"


def test_greedy_answers_equal_generate_alone_and_in_a_batch(worker, tokenizer):
    texts = [CAPITAL, "Count to ten.", "Écris un poème.", "Sum up: " + "The cat sat down. " * 50]
    questions = [question(text) for text in texts]
    network = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    expected = []
    for body in questions:
        inputs = tokenizer.apply_chat_template(
            body["messages"], add_generation_prompt=True, return_tensors="pt"
        )
        size = inputs["input_ids"].shape[1]
        new = network.generate(**inputs, do_sample=False, max_new_tokens=12)[0, size:]
        expected.append((tokenizer.decode(new, skip_special_tokens=True), size, len(new)))

    def facts(answer):
        usage = answer["usage"]
        return content(answer), usage["prompt_tokens"], usage["completion_tokens"]

    assert [facts(worker.chat(body)) for body in questions[:2]] == expected[:2]
    assert [facts(answer) for answer in worker.chat_together(questions)] == expected


def test_a_stream_names_the_model_and_ends_with_usage(worker):
    *chunks, last = worker.stream(question(CAPITAL, stream_options={"include_usage": True}))
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert deltas[0]["role"] == "assistant"
    assert "".join(d.get("content", "") for d in deltas) == "The capital of France is Paris."
    assert reason(chunks[-1]) == "stop"
    assert last["choices"] == []
    assert last["usage"] == {"prompt_tokens": 37, "completion_tokens": 8, "total_tokens": 45}
    assert {chunk["model"] for chunk in [*chunks, last]} == {MODEL}


def test_a_stop_across_tokens_is_never_leaked(worker):
    chunks = worker.stream(question(CAPITAL, stop=["capital city", "nce is Pa"]))
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert (text, reason(chunks[-1])) == ("The capital of Fra", "stop")


@pytest.mark.parametrize("cap", ["max_tokens", "max_completion_tokens"])
def test_a_cap_ends_the_answer_and_frees_what_looked_like_a_stop(worker, cap):
    answer = worker.chat(question(CAPITAL, stop="of Spain", **{cap: 3}))
    assert (content(answer), reason(answer)) == ("The capital of", "length")
    assert answer["usage"]["completion_tokens"] == 3


def test_a_seed_repeats_an_answer_whatever_runs_beside_it(worker):
    bodies = [question("Tell a story.", temperature=1.5, top_p=0.9, seed=n) for n in (1, 2, 3)]
    together = [content(answer) for answer in worker.chat_together(bodies)]
    assert len(set(together)) == 3
    assert content(worker.chat(bodies[0])) == together[0]


def test_the_narrowest_sampling_is_greedy(worker):
    settings = [{"top_p": 0}, {"top_k": 1}, {"temperature": 1e-300}]
    bodies = [question(CAPITAL, max_tokens=4, **{"temperature": 2, **s}) for s in settings]
    assert {content(a) for a in worker.chat_together(bodies)} == {"The capital of France"}
