"""The log, on standard error."""

import logging


def set_up_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("meterhouse").setLevel(logging.INFO)
    for noisy in ("clickhouse_connect", "urllib3"):  # what they log, we report once
        logging.getLogger(noisy).addHandler(logging.NullHandler())
        logging.getLogger(noisy).propagate = False
