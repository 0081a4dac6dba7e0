"""The program that takes a mocked one's place: `python -I -S _stand_in.py FOLDER NAME ARGS…`.

It asks acpsim through files, as agents' sandboxes forbid sockets. It imports nothing of acpsim.
"""

import json
import os
import signal
import sys
import time


def ask(folder: str, argv: list[str]) -> bytes:
    call = os.path.join(folder, "calls", f"{time.time_ns()}-{os.urandom(4).hex()}")
    with open(call, "w") as file:
        json.dump(argv, file)
    os.rename(call, f"{call}.question")
    while not os.path.exists(f"{call}.answer"):
        os.stat(os.path.dirname(call))  # raises once the case is over
        time.sleep(0.005)
    with open(f"{call}.answer", "rb") as answer:
        return answer.read()


def run_the_real_one(folder: str, argv: list[str]) -> None:
    ours = os.path.join(folder, "bin")
    for place in os.get_exec_path():
        program = os.path.join(place, argv[0])
        if place != ours and os.path.isfile(program) and os.access(program, os.X_OK):
            os.execv(program, [program, *argv[1:]])
    raise FileNotFoundError("command not found")


def main(folder: str, *words: str) -> int:
    argv = list(words)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        outcome = json.loads(ask(folder, argv))
        if outcome is None:
            run_the_real_one(folder, argv)
    except OSError as error:
        print(f"acpsim's stand-in for {argv[0]}: {error}", file=sys.stderr)
        return 127
    for stream, text in zip((sys.stdout, sys.stderr), outcome[1:], strict=True):
        stream.buffer.write(text.encode(errors="replace"))
        stream.flush()
    return int(outcome[0]) if 0 <= outcome[0] <= 255 else 255


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
