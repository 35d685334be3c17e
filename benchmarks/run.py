"""Usage: python benchmarks/run.py [SUBJECT...]

A subject is a module in `subjects/`. Its `build_benchmarks(directory)` writes the inputs and returns the benchmarks.
"""

import pkgutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from measure import Benchmark, Measurement, run_benchmark

SUBJECTS = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("subjects"))])]
TABLE_HEADER = "| Benchmark | CPU / reference | Wall time | Peak memory / reference | Targets |\n" + "|---" * 5 + "|"


def main(subjects: list[str]) -> None:
    if unknown_subjects := sorted(set(subjects) - set(SUBJECTS)):
        sys.exit(f"unknown subject {unknown_subjects[0]!r}; expected one of: {', '.join(SUBJECTS)}")
    sys.path.append(str(Path(__file__).parents[1] / "tests"))  # Some subjects use the tests' builders and servers.
    for subject in subjects:
        with tempfile.TemporaryDirectory() as directory:
            # A child inherits its parent's peak memory, so the subject is prepared in a separate process.
            with ProcessPoolExecutor(1) as pool:
                title, benchmarks = pool.submit(_prepare_subject, subject, Path(directory)).result()
            print(f"\n{subject}: {title}\n\n{TABLE_HEADER}")
            for benchmark in benchmarks:
                print(_format_row(benchmark, *run_benchmark(benchmark)), flush=True)


def _prepare_subject(subject: str, directory: Path) -> tuple[str, list[Benchmark]]:
    module = import_module(f"subjects.{subject}")
    return module.__doc__.splitlines()[0], module.build_benchmarks(directory)


def _format_row(benchmark: Benchmark, result: Measurement, reference: Measurement) -> str:
    ratio, memory_ratio = result.seconds / reference.seconds, result.megabytes / reference.megabytes
    targets = [
        f"{limit:g}{unit}{' MISSED' if value > limit else ''}"
        for value, limit, unit in (
            (ratio, benchmark.target_ratio, "×"),
            (memory_ratio, benchmark.target_memory_ratio, "× memory"),
            (result.seconds, benchmark.max_seconds, " s"),
            (result.megabytes, benchmark.max_megabytes, " MB"),
        )
        if limit
    ]
    cells = [
        benchmark.name,
        f"{result.seconds:.3f} s / {reference.seconds:.3f} s = {ratio:.2f}×",
        f"{result.wall_seconds / reference.wall_seconds:.2f}×" if result.wall_seconds else "",
        f"{result.megabytes:.0f} MB / {reference.megabytes:.0f} MB = {memory_ratio:.2f}×",
        ", ".join(filter(None, [*targets, result.remark])),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main(sys.argv[1:] or SUBJECTS)
