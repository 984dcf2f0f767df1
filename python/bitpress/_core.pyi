from bitpress._call import Call
from bitpress._host import Host

version: str

def call(words: list[bytes], host: Call, task: tuple[str, int] | None) -> str: ...
def run(words: list[bytes], host: Host) -> int: ...
