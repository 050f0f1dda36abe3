"""Traces and metrics, decoded with the official protobufs and Prometheus's own parser."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import answers
from tests.harness.answers import CHAT
from tests.harness.process import ADMIN_TOKEN, eventually
from tests.harness.provider import Provider, Reply

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CONFIG = """
retry.base_s = 0.01
tokens.scraper = { secret = "scraper", scopes = ["metrics"] }
tokens.reader = { secret = "reader", scopes = ["read"] }
budgets = [{ name = "all", usd = 1, window = "total" }]
"""


@pytest.fixture
def collector():
    with Provider() as collector:
        collector.answer = lambda seen: Reply(b"")
        yield collector


def spans_of(requests):
    scopes = (
        scope for each in requests for group in each.resource_spans for scope in group.scope_spans
    )
    return [span for scope in scopes for span in scope.spans]


def exported(collector, path, message):
    return [message.FromString(seen.body) for seen in collector.seen if seen.path == path]


def traces(collector):
    return spans_of(exported(collector, "/v1/traces", trace_service_pb2.ExportTraceServiceRequest))


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def test_the_tree_of_a_streamed_call_with_a_retry(new_proxy, provider, collector):
    proxy = new_proxy(CONFIG, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}).start()
    provider.reply({"error": {"type": "overloaded_error", "message": "PRIVATE"}}, 529)
    provider.reply(CHAT.stream(words=["PRIVATE"]))
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "Authorization": "Bearer sk-PRIVATE"}
    proxy.send(*CHAT.request(True, "PRIVATE"), headers)
    proxy.send(*CHAT.request(), {"traceparent": f"00-{'1' * 32}-{PARENT}-00"})
    assert proxy.stop() == 0
    spans = traces(collector)

    def children(parent):
        found = [span for span in spans if span.parent_span_id == parent.span_id]
        for span in found:
            assert parent.start_time_unix_nano <= span.start_time_unix_nano
            assert span.end_time_unix_nano <= parent.end_time_unix_nano + 5000
        return sorted(found, key=lambda span: span.start_time_unix_nano)

    def shape(span):
        return (
            (span.name, [shape(child) for child in inner])
            if (inner := children(span))
            else span.name
        )

    assert {span.trace_id.hex() for span in spans} == {TRACE}
    (root,) = (span for span in spans if span.parent_span_id.hex() == PARENT)
    assert shape(root) == (
        "POST /v1/chat/completions",
        [
            *("authenticate", "parse", "tokenize", "route", "admit", ("call", ["backoff"])),
            ("chat gpt-4o", ["connect", "answer"]),
            ("chat gpt-4o", ["connect", "first token", "generation"]),
            *("relay", "settle"),
        ],
    )
    failed, served = (span for span in children(root) if span.kind == span.SPAN_KIND_CLIENT)
    sent = [seen.headers["traceparent"] for seen in provider.seen[:2]]
    assert sent == [f"00-{TRACE}-{span.span_id.hex()}-01" for span in (failed, served)]
    assert (attributes(failed)["error.type"], failed.status.code) == ("overloaded_error", 2)
    wanted = {
        "gen_ai.provider.name": "openai",
        "gen_ai.usage.input_tokens": 1000,
        "meterhouse.cost_usd": 0.0035,
    }
    assert wanted.items() <= attributes(served).items()
    assert not any(b"PRIVATE" in seen.body for seen in collector.seen)
    (sent_metrics,) = exported(collector, "/v1/metrics", ExportMetricsServiceRequest)
    metrics = {
        m.name: m for g in sent_metrics.resource_metrics for s in g.scope_metrics for m in s.metrics
    }
    assert [point.as_int for point in metrics["meterhouse.retries"].sum.data_points] == [1]
    assert metrics["meterhouse.overhead"].histogram.data_points[0].count == 2
    assert metrics["meterhouse.budget.spent.usd"].gauge.data_points[0].as_double == 0.007


def test_the_sampler_decides_and_the_upstream_is_told(new_proxy, provider, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRICS_EXPORTER": "none"}
    env |= {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    proxy = new_proxy(env=env).start()
    for _ in range(40):
        proxy.send(*CHAT.request())
    proxy.stop()
    sent = [seen.headers["traceparent"].split("-") for seen in provider.seen]
    sampled = {trace for _, trace, _, flags in sent if flags == "01"}
    assert {span.trace_id.hex() for span in traces(collector)} == sampled
    assert (0 < len(sampled) < 40, {seen.path for seen in collector.seen}) == (True, {"/v1/traces"})


def test_a_stuck_collector_holds_up_neither_requests_nor_the_exit(new_proxy, collector):
    collector.answer = lambda seen: Reply(b"", after=threading.Event())
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    proxy = new_proxy(env=env).start()
    assert {proxy.send(*CHAT.request()).status for _ in range(300)} == {200}
    assert (proxy.stop(), bool(collector.seen)) == (0, True)


def test_grpc(new_proxy):
    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    received = []
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
        endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        }
        proxy = new_proxy(env=env | {"OTEL_BSP_SCHEDULE_DELAY": "50"}).start()
        server.start()
        try:
            proxy.send(*CHAT.request())
            assert eventually(lambda: "chat gpt-4o" in [span.name for span in spans_of(received)])
        finally:
            server.stop(None).wait()


def test_a_bad_variable_is_named(new_proxy):
    env = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"}
    done = new_proxy(env=env).run("serve")
    assert (done.returncode, done.stderr.count("\n"), "PROTOCOL must be" in done.stderr) == (
        1,
        1,
        True,
    )


def scrape(proxy, token=ADMIN_TOKEN):
    answer = proxy.send("/metrics", None, {"Authorization": f"Bearer {token}"})
    assert answer.status == 200
    return [
        s for family in text_string_to_metric_families(answer.body.decode()) for s in family.samples
    ]


def test_prometheus(new_proxy, provider):
    proxy = new_proxy(CONFIG).start()
    provider.reply(b"", 500)
    for stream in (False, True):
        proxy.send(*CHAT.request(stream))
    samples = scrape(proxy, "scraper")

    def value(name, **labels):
        return sum(
            s.value
            for s in samples
            if s.name == f"meterhouse_{name}" and labels.items() <= s.labels.items()
        )

    assert (
        value("requests_total", model="gpt-4o", outcome="ok")
        == value("request_duration_seconds_count")
        == 2
    )
    assert (value("tokens_total", kind="input"), value("cost_usd_total")) == (2000, 0.007)
    assert (value("retries_total"), value("first_token_seconds_count")) == (1, 1)
    assert (value("budget_used_ratio", budget="all"), value("overhead_seconds_count")) == (0.007, 2)
    for token, status in (("reader", 403), ("", 401)):
        assert proxy.send("/metrics", None, {"Authorization": f"Bearer {token}"}).status == status


def test_callers_cannot_grow_the_labels(new_proxy, provider):
    proxy = new_proxy().start()
    provider.answer = lambda seen: Reply(answers.chat(seen.json["model"]))
    for number in range(260):
        proxy.send(*CHAT.request(model=f'm"\\\n{number}', user=str(number)))
    models = {sample.labels.get("model") for sample in scrape(proxy)} - {None}
    assert (len(models), "(other)" in models, 'm"\\\n0' in models) == (201, True, True)


def test_an_error_is_counted_under_the_model_that_usually_answers(new_proxy, provider):
    proxy = new_proxy().start()
    provider.reply(answers.chat("gpt-4o-2024-08-06"))
    provider.reply(b"", 500)
    for _ in range(2):
        proxy.send(*CHAT.request())
    counted = [each.labels for each in scrape(proxy) if each.name == "meterhouse_requests_total"]
    assert [labels["model"] for labels in counted] == ["gpt-4o-2024-08-06"] * 2
