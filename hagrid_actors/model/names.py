"""A name for a file or a stream, from any text."""

import re
from hashlib import blake2b


def safe_name(text: str) -> str:
    """Plain lower-case text is kept. Any other gets a hash, so that no two are alike, even where case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,62}[a-z0-9]|[a-z0-9]", text) and ".." not in text and "__" not in text:
        return text
    readable = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:40]
    return f"{readable}__{blake2b(text.encode(errors='surrogatepass'), digest_size=10).hexdigest()}"
