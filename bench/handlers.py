"""The functions that the benchmarks run with `work --call`."""


def nothing(job: object) -> None: ...


def compute(job: object) -> None:
    sum(n * n for n in range(400_000))
