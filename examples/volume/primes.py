"""Adds the next thousand primes to a file."""

import sys
from itertools import count, islice
from math import isqrt
from pathlib import Path


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, isqrt(number) + 1))


def main(file: Path) -> None:
    primes = [int(line) for line in file.read_text().split()] if file.exists() else []
    print(f"Read {len(primes)} primes")
    primes += islice(filter(is_prime, count(max(primes, default=1) + 1)), 1000)
    file.write_text("".join(f"{prime}\n" for prime in primes))
    print(f"Wrote {len(primes)}, up to {primes[-1]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
