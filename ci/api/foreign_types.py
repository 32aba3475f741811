"""Fails if the public API, given as rustdoc's JSON, names a third-party item that it should not.

Such a name would make that crate's next major release a breaking change of ours.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

ALLOWED = {"ringwire", "std", "core", "alloc", "bytes", "serde", "serde_core"}
# Each of these may appear only in the file or field that its feature turns on.
BEHIND_A_FEATURE = {
    "chrono": "src/java/types/chrono.rs",
    "jiff": "src/java/types/jiff.rs",
    "rust_decimal": "src/java/types/rust_decimal.rs",
    "rustls": "rustls",
    "tower_service": "src/tower.rs",
}


def mentions(node: Any) -> Iterator[int]:
    """The ids of all types, traits and re-exports in a signature."""
    if isinstance(node, dict):
        if node.get("id") is not None:
            yield node["id"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from mentions(child)


def leaks(api: dict[str, Any]) -> Iterator[str]:
    for item in api["index"].values():
        # Blanket impls of other crates, and those of auto traits, are no promises of ours.
        impl = item["inner"].get("impl", {})
        if item["crate_id"] != 0 or impl.get("blanket_impl") or impl.get("is_synthetic"):
            continue
        span = item["span"] or {"filename": "?", "begin": [0]}
        for mention in mentions(item["inner"]):
            path = api["paths"].get(str(mention), {"path": ["ringwire"]})["path"]
            place = BEHIND_A_FEATURE.get(path[0], "")
            if path[0] not in ALLOWED and place not in (span["filename"], item["name"]):
                yield f"{span['filename']}:{span['begin'][0]}: exposes {'::'.join(path)}"


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        found = sorted(set(leaks(json.load(file))))
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
