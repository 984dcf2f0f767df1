from bitpress._keywords import Value

version: str

# Each `host` is a _host.Host.
def call(
    command: str, options: dict[str, Value], host: object, task: tuple[str, int] | None
) -> str: ...
def run(words: list[bytes], host: object) -> int: ...
def run_task(words: list[bytes], host: object, task: tuple[str, int]) -> None: ...
