"""Ids in the style that the options ask for. They are the same in every run."""

from acpsim._agent.store import Store


def next_id(store: Store, counter: str, pattern: str | None, usual: str) -> str:
    number = store.count(counter)
    if pattern is None:
        return f"{usual}-{number}"
    from hashlib import sha256

    digits = sha256(f"{counter} {number}".encode()).hexdigest()
    rest = f"{digits[13:16]}-8{digits[17:20]}-{digits[20:32]}"
    parts = {
        "n": str(number),
        "hex": digits[:24],
        "uuid": f"{digits[:8]}-{digits[8:12]}-4{rest}",
        "uuid7": f"{0x019A0000 + (number >> 16):08x}-{number & 0xFFFF:04x}-7{rest}",  # these sort
    }
    for name, part in parts.items():
        pattern = pattern.replace(f"{{{{{name}}}}}", part)
    return pattern
