"""What in a request exists only on one account: stored responses, files, encrypted reasoning."""

import re

PREFIX_LENGTH = 100
"""This much of an encrypted item is enough to know it by."""

_FIELDS = (
    *(b"previous_response_id", b"conversation", b"encrypted_content", b"container"),
    *(b"file_id", b"file_ids", b"vector_store_ids", b"cachedContent", b"cached_content"),
    *(b"fileUri", b"file_uri"),
)
_VALUE = re.compile(rb'\s*:\s*(?:\[\s*|\{\s*"id"\s*:\s*)?"([^"]{1,%d})' % PREFIX_LENGTH)
_ITEM_REFERENCE = b'"item_reference"'
_PUBLIC = (b"gs:", b"http")
_GOOGLE_FILES = b"generativelanguage.googleapis.com"


def account_state(data: bytes) -> list[str]:
    """The id in the last use of each such field. Text can't match: its quotes are escaped."""
    found = []
    for field in _FIELDS:
        key, end = b'"%s"' % field, len(data)
        while (end := data.rfind(key, 0, end)) >= 0:
            if value := _VALUE.match(data, end + len(key)):
                if not value[1].startswith(_PUBLIC) or _GOOGLE_FILES in value[1]:
                    found.append(value[1].decode(errors="replace"))
                break
    return [*found, "item_reference"] if data.find(_ITEM_REFERENCE) >= 0 else found
